soak = executable('soak', 'clients.c', 'soak.c', '../client/rig.c', dependencies: [pmkv, base, cmocka])

test('soak', soak, args: [pmkvd, '/dev/shm', '1'], suite: 'soak', timeout: 120)
if not sanitized
  test('soak-10-minutes', soak, args: [pmkvd, '/var/tmp', '600'], suite: ['soak', 'long'], timeout: 900)
endif

test(
  'soak-unmap',
  executable('unmap', 'unmap.c', dependencies: [pmkv, shard, cmocka], link_args: '-Wl,--wrap=munmap'),
  suite: 'soak',
  timeout: 120,
)
