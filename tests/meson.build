# The suite "long" is left to tools/test --long.
sanitized = get_option('b_sanitize') != 'none'

# What nbdkit must preload for a sanitized plugin.
sanitizer_runtime = {}
if get_option('b_sanitize').contains('address')
  runtime = run_command(cc.cmd_array(), '-print-file-name=libasan.so', check: true)
  sanitizer_runtime = { 'SANITIZER_RUNTIME': runtime.stdout().strip() }
endif

subdir('provider')
subdir('media')
subdir('store')
subdir('crash')
subdir('client')
subdir('access')
subdir('linear')
subdir('soak')
subdir('fuzz')
subdir('daemon')
subdir('ado')
subdir('adm')
subdir('nbd')
subdir('bench')
subdir('plugins')
subdir('pds')
subdir('cdp')
subdir('cluster')
subdir('dsa')
subdir('compat')
subdir('manual')
subdir('packaging')
subdir('guest')
