linear = declare_dependency(
  link_with: static_library('linear', 'linear.c', dependencies: base),
  include_directories: '.',
  dependencies: base,
)

test(
  'linear-histories',
  executable('linear-histories', 'histories.c', dependencies: [linear, cmocka]),
  suite: 'linear',
  timeout: 120,
)

linear_clients = executable(
  'linear-clients',
  'clients.c',
  '../client/rig.c',
  dependencies: [linear, pmkv, cmocka],
)

foreach name, place : {
  'shm-disk': ['shm', '/var/tmp'],
  'shm-tmpfs': ['shm', '/dev/shm'],
  'tcp-disk': ['tcp', '/var/tmp'],
}
  test(
    'linear-' + name,
    linear_clients,
    args: [pmkvd, disk_shim, place, '6', '1'],
    suite: 'linear',
    timeout: 120,
  )
  test(
    'linear-long-' + name,
    linear_clients,
    args: [pmkvd, disk_shim, place, '100', '2'],
    suite: ['linear', 'long'],
    timeout: 300,
  )
endforeach
