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
  curl.found() ? ['cluster.c'] : [],
  c_args: cluster_args,
  dependencies: [base, bsd, cjson, cluster_agent, microhttpd, provider, shard, systemd],
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)

# The host and the shipped plugins are installed together, beside the library.
plugin_dir = get_option('libdir') / 'pmkv'
subdir('ado')
subdir('plugins')
