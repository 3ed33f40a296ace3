# Only libcurl's headers: libcurl.c loads it.
curl = dependency('libcurl', version: '>= 7.84', required: get_option('cluster'))
cluster_args = curl.found() ? ['-DHAVE_CLUSTER'] : []
if not curl.found()
  cluster_agent = []
  pmkv_cluster = []
  subdir_done()
endif

# libresolv is where glibc keeps base64.
cluster_deps = [pmkv, wire, bsd, cjson, curl.partial_dependency(compile_args: true), cc.find_library('resolv')]
cluster_core = static_library(
  'cluster',
  'admin.c',
  'cluster.c',
  'copy.c',
  'etcd.c',
  'gateway.c',
  'libcurl.c',
  'map.c',
  'move.c',
  'nodes.c',
  'outcome.c',
  'part.c',
  'place.c',
  'pool.c',
  'run.c',
  'seat.c',
  'short.c',
  dependencies: cluster_deps,
)

# For pmkvd.
cluster_agent = declare_dependency(
  link_with: [static_library('agent', 'agent.c', 'tend.c', dependencies: cluster_deps), cluster_core],
  dependencies: cluster_deps,
)

version_script = meson.current_source_dir() / 'libpmkv-cluster.map'
libpmkv_cluster = shared_library(
  'pmkv-cluster',
  link_whole: cluster_core,
  dependencies: cluster_deps,
  link_args: '-Wl,--version-script=' + version_script,
  link_depends: version_script,
  version: '1.0.0',
  install: true,
  install_rpath: '$ORIGIN',
)
pmkv_cluster = declare_dependency(link_with: libpmkv_cluster, dependencies: pmkv)

install_headers(meson.project_source_root() / 'include/pmkv/cluster.h', subdir: 'pmkv')
import('pkgconfig').generate(
  name: 'pmkv-cluster',
  description: 'pmkv pools that are spread over several nodes, and replicated',
  libraries: ['-L${libdir}', '-lpmkv-cluster'],
  requires: 'pmkv',
)
