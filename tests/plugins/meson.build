# Link it with a plugin and a scenario: see host/host.h.
simulated_host = declare_dependency(
  link_with: [
    static_library(
      'simulated-host',
      'host/call.c',
      'host/callbacks.c',
      'host/crashes.c',
      'host/main.c',
      'host/medium.c',
      'host/search.c',
      include_directories: '../crash',
      dependencies: [base, bsd],
    ),
    simulator,
  ],
  link_args: '-Wl,--wrap=clock_gettime,--wrap=disk_release',
  include_directories: '../crash',
  dependencies: [store, media_deps, bsd],
)

optimised = not sanitized and get_option('optimization') not in ['0', 'g']

# Each scenario, with the sources whose flushes it is to show the need of.
foreach name, sources : {'heap': pds_sources, 'moves': [], 'versioning': versioning_sources}
  scenario = files('crash_' + name + '.c')
  program = executable('crash-' + name, scenario, sources, dependencies: simulated_host)
  foreach medium, images : {'pmem': '10000', 'file': '4000'}
    test(
      'crash-@0@-@1@'.format(name, medium),
      program,
      args: [medium, optimised ? images : '1000'],
      # What a plugin holds when its host dies is never freed.
      env: {'ASAN_OPTIONS': 'detect_leaks=0'},
      suite: 'plugins',
      timeout: 300,
    )
  endforeach
  if optimised and sources.length() > 0
    test(
      'crash-@0@-mutate'.format(name),
      find_program('mutate'),
      args: [meson.project_build_root(), scenario, sources],
      depends: [program, libpmkv_pds],
      suite: ['plugins', 'long'],
      timeout: 600,
    )
  endif
endforeach

test(
  'heap',
  executable('test-heap', 'heap.c', include_directories: '../crash', dependencies: [base, cmocka, pds]),
  suite: 'plugins',
  timeout: 120,
)

fragile = shared_module('fragile', 'fragile.c', dependencies: pds)
hosted = executable('test-hosted', 'hosted.c', dependencies: [base, cmocka, pmkv_versioning])
foreach medium, folder : {'memory': '/dev/shm', 'file': '/var/tmp'}
  test(
    'hosted-' + medium,
    hosted,
    args: [folder, fragile],
    depends: [pmkv_ado, versioning, passthru],
    suite: 'plugins',
    timeout: 120,
  )
endforeach
