daemon_client = executable('client', 'client.c', dependencies: pmkv)

foreach name : ['config', 'serve', 'network']
  test(
    name,
    find_program(name + '.sh'),
    env: {'PMKVD': pmkvd.full_path(), 'CLIENT': daemon_client.full_path()},
    depends: [pmkvd, daemon_client],
    suite: 'daemon',
    timeout: 120,
  )
endforeach
