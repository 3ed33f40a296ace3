access_suite = executable(
  'access-suite',
  'admission.c',
  'limits.c',
  'main.c',
  'matrix.c',
  'records.c',
  'replicas.c',
  'revocation.c',
  'rules.c',
  objects: client_suite.extract_objects('data.c', 'raw.c', 'rig.c'),
  dependencies: [pmkv, base, cjson, cmocka, provider, wire],
)
tap = executable('tap', 'tap.c')
access_programs = [pmkvd, pmkv_ado, passthru]

foreach scheme : ['shm', 'tcp']
  test(
    'access ' + scheme,
    access_suite,
    args: [pmkvd, scheme],
    depends: access_programs,
    suite: 'access',
    timeout: 300,
  )
endforeach

foreach script : ['principals', 'tls']
  test(
    'access ' + script,
    find_program(script + '.sh'),
    env: {'PMKVADM': pmkvadm.full_path(), 'PMKVD': pmkvd.full_path(), 'TAP': tap.full_path()},
    depends: access_programs + [pmkvadm, tap],
    suite: ['access'] + (sanitized and script == 'principals' ? ['long'] : []),
    timeout: 300,
  )
endforeach
