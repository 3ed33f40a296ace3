versioning_sources = files('history.c', 'plugin.c')

version_script = meson.current_source_dir() / 'libpmkv-versioning.map'
libpmkv_versioning = shared_library(
  'pmkv-versioning',
  'client.c',
  dependencies: pmkv,
  link_args: '-Wl,--version-script=' + version_script,
  link_depends: version_script,
  version: '1.0.0',
  install: true,
  install_rpath: '$ORIGIN',
)
pmkv_versioning = declare_dependency(link_with: libpmkv_versioning, dependencies: pmkv)

install_headers(meson.project_source_root() / 'include/pmkv/versioning.h', subdir: 'pmkv')
import('pkgconfig').generate(
  name: 'pmkv-versioning',
  description: 'The client of the pmkv plugin that keeps earlier values',
  libraries: ['-L${libdir}', '-lpmkv-versioning'],
  requires: 'pmkv',
)
