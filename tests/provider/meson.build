# These calls are counted, to show which paths make none.
counted = []
foreach call : ['clock_gettime', 'epoll_wait', 'eventfd_write', 'recv', 'send', 'sendmsg']
  counted += '-Wl,--wrap=' + call
endforeach

foreach name : ['address', 'fault', 'message', 'ring', 'sleep', 'socket', 'transfer']
  test(
    'provider-' + name,
    executable(
      'test-provider-' + name,
      name + '.c',
      'rig.c',
      dependencies: [provider, cmocka],
      link_args: name == 'sleep' ? counted : [],
    ),
    suite: 'provider',
    timeout: 120,
  )
endforeach
