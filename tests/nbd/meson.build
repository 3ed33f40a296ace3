if not nbdkit.found()
  subdir_done()
endif

nbd_model = executable('model', 'model.c', dependencies: dependency('libnbd'))
nbd_env = adm_env + { 'PLUGIN': nbdkit_plugin.full_path(), 'MODEL': nbd_model.full_path() }
nbd_env += sanitizer_runtime

foreach words : ['data file', 'data shm', 'data tcp', 'clients', 'faults', 'admin']
  script = words.split()
  test(
    'nbd ' + words,
    find_program(script[0] + '.sh'),
    args: script.get(1, []),
    env: nbd_env,
    depends: [adm_programs, cdp, dedup, nbdkit_plugin, nbd_model],
    suite: sanitized and words in ['data shm', 'data tcp', 'admin'] ? 'long' : [],
    timeout: 180,
  )
endforeach
