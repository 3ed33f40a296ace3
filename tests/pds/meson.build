pds_includes = include_directories('../crash', '../plugins', '../../daemon/plugins/dedup')
pds_rig = declare_dependency(include_directories: pds_includes, dependencies: [base, cmocka, pds])
dedup_parts = declare_dependency(
  link_with: static_library('dedup-parts', dedup_sources, dependencies: dedup_deps),
  dependencies: dedup_deps,
)

foreach name : ['dedup_damage', 'filter', 'nameless', 'regions', 'table']
  test(
    'pds-' + name.replace('_', '-'),
    executable('test-' + name, name + '.c', dependencies: [pds_rig, dedup_parts]),
    suite: 'pds',
    timeout: 120,
  )
endforeach

hosted_dedup = executable('test-dedup', 'dedup.c', dependencies: [pds_rig, pmkv_dedup])
foreach medium, folder : {'memory': '/dev/shm', 'file': '/var/tmp'}
  test(
    'dedup-' + medium,
    hosted_dedup,
    args: folder,
    depends: [pmkv_ado, dedup, passthru],
    suite: 'pds',
    timeout: 300,
  )
endforeach

# Each scenario, with the sources whose flushes it is to show the need of.
foreach name, sources : {'fixed': fixed_sources, 'dedup': dedup_sources}
  scenario = files('crash_' + name + '.c')
  program = executable(
    'crash-' + name,
    scenario,
    name == 'dedup' ? 'audit.c' : [],
    include_directories: pds_includes,
    dependencies: [simulated_host, dedup_parts],
  )
  foreach medium : ['pmem', 'file']
    foreach suffix, images : {'': optimised ? '2000' : '600', '-long': '30000'}
      test(
        'crash-@0@-@1@@2@'.format(name, medium, suffix),
        program,
        args: [medium, images],
        # What a plugin holds when its host dies is never freed.
        env: {'ASAN_OPTIONS': 'detect_leaks=0'},
        suite: suffix == '' ? 'pds' : ['pds', 'long'],
        timeout: 900,
      )
    endforeach
  endforeach
endforeach
