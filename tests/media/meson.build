media_rig = static_library('media-rig', 'rig.c', dependencies: [media, cmocka])

foreach name : ['media', 'catalog', 'damage', 'poison', 'regions']
  test(
    'media-' + name,
    executable('test-' + name, name + '.c', link_with: media_rig, dependencies: [store, media, cmocka]),
    suite: 'media',
    timeout: 120,
  )
endforeach

# These two run in the guest, from tests/guest/boots/dax.sh.
test_nvdimm = executable(
  'test-nvdimm',
  'nvdimm.c',
  link_with: media_rig,
  dependencies: [media, cmocka],
  export_dynamic: true,
)
test_window = executable('test-window', 'window.c', link_with: media_rig, dependencies: [media, cmocka])
