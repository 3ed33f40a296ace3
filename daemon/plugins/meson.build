# Plugins use the installed headers alone.
passthru = shared_module(
  'passthru',
  'passthru.c',
  name_prefix: '',
  include_directories: public_headers,
  install: true,
  install_dir: plugin_dir,
)
