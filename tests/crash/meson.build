# A library, so that the mutate script can link it with a changed source.
simulator = static_library(
  'simulator',
  'crash.c',
  'devices.c',
  'loss.c',
  'machine.c',
  'machine_file.c',
  'machine_pmem.c',
  'main.c',
  'model.c',
  'shutdowns.c',
  'sim_disk.c',
  'sim_file.c',
  'sim_pmem.c',
  'tally.c',
  'workload.c',
  media_sources,
  dependencies: [media_deps, bsd],
)

crash = executable(
  'crash',
  objects: simulator.extract_all_objects(recursive: false),
  dependencies: [store, media_deps, bsd],
  link_args: '-Wl,--wrap=clock_gettime',
)

test('crash-devdax', crash, args: ['--medium', 'devdax', '--images', sanitized ? '10000' : '50000'], timeout: 600)

if not sanitized and get_option('optimization') not in ['0', 'g']
  test('crash', crash, args: ['--images', '30000'], timeout: 600)
  test(
    'crash-mutate',
    find_program('mutate'),
    args: meson.project_build_root(),
    depends: [crash, simulator],
    suite: 'long',
    timeout: 900,
  )
else
  test('crash', crash, args: ['--images', '1000'], timeout: 600)
endif

test(
  'crash-livelock',
  executable('livelock', 'livelock.c', 'loss.c', 'sim_pmem.c', dependencies: store),
)
