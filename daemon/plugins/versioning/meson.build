versioning_sources = files('history.c', 'plugin.c')
versioning = shared_module(
  'versioning',
  versioning_sources,
  name_prefix: '',
  include_directories: public_headers,
  dependencies: xxhash.partial_dependency(compile_args: true),
)
