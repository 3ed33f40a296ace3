cdp_hash = xxhash.partial_dependency(compile_args: true)
cdp_maps = files('format.c', 'map.c')
cdp_sources = cdp_maps + files('log.c', 'plugin.c', 'retain.c', 'root.c', 'summary.c', 'tier.c', 'work.c')
cdp_client_sources = files('archive.c', 'client.c')

version_script = meson.current_source_dir() / 'libpmkv-cdp.map'
libpmkv_cdp = shared_library(
  'pmkv-cdp',
  cdp_client_sources + cdp_maps,
  dependencies: [pmkv, cdp_hash],
  link_args: '-Wl,--version-script=' + version_script,
  link_depends: version_script,
  version: '1.0.0',
  install: true,
  install_rpath: '$ORIGIN',
)
pmkv_cdp = declare_dependency(link_with: libpmkv_cdp, dependencies: pmkv)

install_headers(meson.project_source_root() / 'include/pmkv/cdp.h', subdir: 'pmkv')
import('pkgconfig').generate(
  name: 'pmkv-cdp',
  description: 'The client of the pmkv plugin for continuous data protection',
  libraries: ['-L${libdir}', '-lpmkv-cdp'],
  requires: 'pmkv',
)
