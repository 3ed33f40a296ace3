pmkvd = executable(
  'pmkvd',
  'config.c',
  'json.c',
  'keys.c',
  'listen.c',
  'log.c',
  'main.c',
  'schema.c',
  'serve.c',
  'support.c',
  dependencies: [base, bsd, cjson, provider, shard],
  install: true,
)
