foreach name : ['damage', 'heap', 'model', 'salvage', 'snapshot', 'view']
  test(
    'store-' + name,
    executable('test-store-' + name, name + '.c', 'churn.c', 'rig.c', dependencies: [store, cmocka]),
    suite: 'store',
    timeout: 120,
  )
endforeach
