# The tests link the workload too.
bench_workload = declare_dependency(
  sources: files('client.c', 'common.c', 'draws.c', 'histogram.c', 'workload.c'),
  include_directories: '.',
  dependencies: [pmkv, cjson, cc.find_library('m')],
)

pmkv_bench = executable(
  'pmkv-bench',
  'chart.c',
  'child.c',
  'compare.c',
  'crew.c',
  'floors.c',
  'footprint.c',
  'growth.c',
  'lmdb.c',
  'main.c',
  'pmkv.c',
  'probe.c',
  'readings.c',
  'report.c',
  'rows.c',
  'run.c',
  'topics.c',
  'trips.c',
  'valkey.c',
  nbdkit.found() ? ['nbd.c'] : [],
  c_args: nbdkit.found() ? ['-DHAVE_NBDKIT', '-DPMKV_LIBDIR="@0@"'.format(get_option('libdir'))] : [],
  dependencies: [bench_workload, bsd, dependency('lmdb'), pmem2, threads],
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
