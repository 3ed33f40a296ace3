# Static, so that a plugin is one file, and the sandbox need let it load no other.
fixed_sources = files('filter.c', 'fixed.c', 'nameless.c', 'table.c', 'table_insert.c')
pds_sources = files('blocks.c', 'heap.c', 'log.c', 'region.c')
libpmkv_pds = static_library(
  'pmkv-pds',
  pds_sources,
  fixed_sources,
  include_directories: private_headers,
  dependencies: xxhash.partial_dependency(compile_args: true),
  pic: true,
  install: true,
)
pds = declare_dependency(link_with: libpmkv_pds, include_directories: public_headers)

install_headers(meson.project_source_root() / 'include/pmkv/pds.h', subdir: 'pmkv')
import('pkgconfig').generate(
  name: 'pmkv-pds',
  description: 'Crash-consistent structures for pmkv plugins and mapped regions',
  libraries: ['-L${libdir}', '-lpmkv-pds'],
)
