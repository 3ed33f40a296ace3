dedup_sources = files('chunks.c', 'index.c', 'leaves.c', 'read.c', 'requests.c', 'root.c', 'tx.c', 'write.c')
dedup_deps = [dependency('libcrypto', version: '>= 3.0'), pds, xxhash.partial_dependency(compile_args: true)]

version_script = meson.current_source_dir() / 'libpmkv-dedup.map'
libpmkv_dedup = shared_library(
  'pmkv-dedup',
  'client.c',
  dependencies: pmkv,
  link_args: '-Wl,--version-script=' + version_script,
  link_depends: version_script,
  version: '1.0.0',
  install: true,
  install_rpath: '$ORIGIN',
)
pmkv_dedup = declare_dependency(link_with: libpmkv_dedup, dependencies: pmkv)

install_headers(meson.project_source_root() / 'include/pmkv/dedup.h', subdir: 'pmkv')
import('pkgconfig').generate(
  name: 'pmkv-dedup',
  description: 'The client of the pmkv plugin that keeps equal blocks once',
  libraries: ['-L${libdir}', '-lpmkv-dedup'],
  requires: 'pmkv',
)
