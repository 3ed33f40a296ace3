test(
  'bench-workload',
  executable(
    'workload',
    'workload.c',
    dependencies: [bench_workload, cmocka],
    link_args: ['-Wl,--wrap=pmkv_submit,--wrap=pmkv_poll,--wrap=pmkv_run,--wrap=pmkv_get_into'],
  ),
)

test(
  'bench-cli',
  find_program('cli.sh'),
  args: [pmkv_bench, pmkvd],
  depends: [have_dsa ? dsa_driver : [], passthru, pmkv_ado],
  env: sanitizer_runtime,
  suite: sanitized ? 'long' : [],
  timeout: 120,
)
