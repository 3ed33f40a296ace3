# These calls are counted, to show which paths make none.
counted = []
foreach call : ['clock_gettime', 'epoll_wait', 'eventfd_write', 'recv', 'send', 'sendmsg']
  counted += '-Wl,--wrap=' + call
endforeach

provider_tests = []
foreach name : ['address', 'fault', 'message', 'ring', 'sleep', 'socket', 'transfer', 'verbs']
  program = executable(
    'test-provider-' + name,
    name + '.c',
    'rig.c',
    dependencies: [provider, cmocka, ibverbs, rdmacm],
    link_args: name == 'sleep' ? counted : [],
  )
  provider_tests += program
  # The tests of verbs run in the guest.
  if name != 'verbs'
    test('provider-' + name, program, suite: 'provider', timeout: 120)
  endif
endforeach
