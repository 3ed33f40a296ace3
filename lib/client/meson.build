libpmkv = shared_library(
  'pmkv',
  'call.c',
  'check.c',
  'conn.c',
  'credentials.c',
  'device.c',
  'direct.c',
  'invoke.c',
  'map.c',
  'memory.c',
  'metrics.c',
  'ops.c',
  'pool.c',
  'progress.c',
  'receive.c',
  'route.c',
  'salvage.c',
  'search.c',
  'send.c',
  'short.c',
  'sized.c',
  'snapshot.c',
  dependencies: [shard, cjson],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'libpmkv.map',
  link_depends: 'libpmkv.map',
  version: '1.0.0',
  install: true,
)

pmkv = declare_dependency(link_with: libpmkv, include_directories: public_headers)

# Only the shared library is installed, so its users need none of its dependencies' headers.
import('pkgconfig').generate(
  name: 'pmkv',
  description: 'A key-value store whose writes are durable when they return',
  libraries: ['-L${libdir}', '-lpmkv'],
)
