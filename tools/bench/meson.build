# The tests link the workload too.
bench_workload = declare_dependency(
  sources: files('common.c', 'histogram.c', 'pool.c', 'workload.c'),
  include_directories: '.',
  dependencies: [pmkv, cjson],
)

pmkv_bench = executable(
  'pmkv-bench',
  'child.c',
  'compare.c',
  'main.c',
  'pmkvd.c',
  'run.c',
  'valkey.c',
  dependencies: [bench_workload, bsd, cc.find_library('m')],
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
