# The shim is preloaded into pmkvd, and linked into the suite for the embedded store.
disk_shim = shared_module(
  'disk-shim',
  'shim.c',
  override_options: ['b_sanitize=none'],
)

client_suite = executable(
  'client-suite',
  'async.c',
  'atomic.c',
  'connect.c',
  'damage.c',
  'data.c',
  'disk.c',
  'files.c',
  'grants.c',
  'main.c',
  'mapped.c',
  'memory.c',
  'model.c',
  'outage.c',
  'pools.c',
  'protocol.c',
  'races.c',
  'ranges.c',
  'raw.c',
  'rdma.c',
  'rig.c',
  'search.c',
  'shim.c',
  'space.c',
  'values.c',
  'versions.c',
  'visitors.c',
  dependencies: [pmkv, base, provider, cmocka, ibverbs],
)

keep_sanitized = [['file', 'disk'], ['shm', 'tmpfs'], ['tcp', 'tmpfs']]
foreach scheme : ['file', 'shm', 'tcp']
  foreach place : ['disk', 'tmpfs']
    test(
      'client-@0@-@1@'.format(scheme, place),
      client_suite,
      args: [pmkvd, disk_shim, scheme, place],
      suite: ['client'] + (sanitized and not keep_sanitized.contains([scheme, place]) ? ['long'] : []),
      # These wait for the disk, so they start first, and the rest use the cores meanwhile.
      priority: place == 'disk' ? 20 : 0,
      timeout: 600,
    )
  endforeach
endforeach
