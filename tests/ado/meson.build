probes = []
foreach name, skew : {'probe': 0, 'skewed': 1}
  probes += shared_module(
    name,
    'misdeeds.c',
    'probe.c',
    name_prefix: '',
    c_args: '-DVERSION_SKEW=@0@'.format(skew),
    include_directories: include_directories('../../daemon/ado'),
    dependencies: [pmkv, base],
  )
endforeach

ado_suite = executable(
  'ado-suite',
  'calls.c',
  'copies.c',
  'faults.c',
  'life.c',
  'locks.c',
  'main.c',
  'memory.c',
  'ops.c',
  'rig.c',
  'sandbox.c',
  dependencies: [pmkv, shard, cjson, cmocka, seccomp],
)

# "lines" is tmpfs with the flushes of persistent memory.
foreach scheme, places : {
  'file': ['disk', 'lines'],
  'shm': ['disk', 'anonymous'],
  'tcp': ['lines', 'tmpfs'],
}
  foreach place : places
    test(
      'ado-@0@-@1@'.format(scheme, place),
      ado_suite,
      args: [pmkvd, probes, scheme, place],
      depends: [pmkv_ado, passthru],
      suite: ['ado'] + (sanitized and place != places[0] ? ['long'] : []),
      timeout: 300,
    )
  endforeach
endforeach

test(
  'ado-config',
  find_program('config.sh'),
  env: {'PMKVD': pmkvd.full_path()},
  depends: [pmkvd, pmkv_ado, passthru],
  suite: 'ado',
)
