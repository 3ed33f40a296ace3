# The suite "long" is left to tools/test --long.
sanitized = get_option('b_sanitize') != 'none'

subdir('provider')
subdir('media')
subdir('store')
subdir('crash')
subdir('client')
subdir('linear')
subdir('soak')
subdir('fuzz')
subdir('daemon')
subdir('ado')
subdir('adm')
subdir('nbd')
subdir('bench')
subdir('plugins')
subdir('manual')
subdir('guest')
