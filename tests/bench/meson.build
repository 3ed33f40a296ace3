# The library has not landed yet.
if not is_variable('pmkv_bench') or not is_variable('pmkvd')
  subdir_done()
endif

test(
  'bench-workload',
  executable(
    'workload',
    'workload.c',
    dependencies: [bench_workload, cmocka],
    link_args: ['-Wl,--wrap=pmkv_submit,--wrap=pmkv_poll,--wrap=pmkv_get_into'],
  ),
)

test('bench-cli', find_program('cli.sh'), args: [pmkv_bench, pmkvd], timeout: 120)
