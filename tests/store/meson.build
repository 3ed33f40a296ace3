foreach name : ['damage', 'heap', 'model', 'view']
  test(
    'store-' + name,
    executable('test-store-' + name, name + '.c', 'rig.c', dependencies: [store, cmocka]),
    suite: 'store',
    timeout: 120,
  )
endforeach
