# Plugins use the installed headers alone.
passthru = shared_module(
  'passthru',
  'passthru.c',
  name_prefix: '',
  include_directories: public_headers,
  install: true,
  install_dir: plugin_dir,
)

subdir('versioning')
versioning = shared_module(
  'versioning',
  versioning_sources,
  name_prefix: '',
  include_directories: public_headers,
  dependencies: xxhash.partial_dependency(compile_args: true),
  install: true,
  install_dir: plugin_dir,
)

subdir('dedup')
dedup = shared_module(
  'dedup',
  'dedup/plugin.c',
  dedup_sources,
  name_prefix: '',
  dependencies: dedup_deps,
  install: true,
  install_dir: plugin_dir,
)

subdir('cdp')
cdp = shared_module(
  'cdp',
  cdp_sources,
  name_prefix: '',
  dependencies: [pmkv, cdp_hash, threads],
  install: true,
  install_dir: plugin_dir,
  install_rpath: '$ORIGIN/..',
)
