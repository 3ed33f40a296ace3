media_rig = static_library('media-rig', 'rig.c', dependencies: [media, cmocka])

foreach name : ['media', 'catalog', 'damage']
  test(
    'media-' + name,
    executable('test-' + name, name + '.c', link_with: media_rig, dependencies: [media, cmocka]),
    suite: 'media',
    timeout: 120,
  )
endforeach
