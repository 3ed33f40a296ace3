shard = declare_dependency(
  link_with: static_library(
    'shard',
    'admin.c',
    'grants.c',
    'jobs.c',
    'keys.c',
    'local.c',
    'outbox.c',
    'pool.c',
    'search.c',
    'serve.c',
    'session.c',
    'shard.c',
    dependencies: wire,
  ),
  dependencies: [media, provider, store, wire],
)
