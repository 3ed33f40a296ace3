forge = executable('forge', 'forge.c', dependencies: xxhash)
adm_env = { 'PMKVADM': pmkvadm.full_path(), 'PMKVD': pmkvd.full_path(), 'FORGE': forge.full_path() }
adm_programs = [pmkvadm, pmkvd, pmkv_ado, passthru, versioning, forge]

foreach script : ['invoke', 'keys', 'trees']
  foreach scheme : ['file', 'shm', 'tcp']
    test(
      'adm @0@ @1@'.format(script, scheme),
      find_program(script + '.sh'),
      args: scheme,
      env: adm_env,
      depends: adm_programs,
      suite: sanitized and scheme == 'tcp' ? 'long' : [],
      timeout: 120,
    )
  endforeach
endforeach

foreach script : ['usage', 'devices', 'dumps', 'faults', 'metrics', 'salvage', 'terminal', 'demo']
  test(
    'adm ' + script,
    find_program(script + '.sh'),
    env: adm_env + { 'PMKV_BUILD': meson.project_build_root() },
    depends: adm_programs,
    timeout: 120,
  )
endforeach
