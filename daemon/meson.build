pmkvd = executable(
  'pmkvd',
  'config.c',
  'json.c',
  'keys.c',
  'listen.c',
  'log.c',
  'main.c',
  'metrics.c',
  'plugins.c',
  'schema.c',
  'security.c',
  'serve.c',
  'support.c',
  dependencies: [base, bsd, cjson, microhttpd, provider, shard, systemd],
  install: true,
)

# The host and the shipped plugins are installed together, beside the library.
plugin_dir = get_option('libdir') / 'pmkv'
subdir('ado')
subdir('plugins')
