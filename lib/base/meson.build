base = declare_dependency(
  link_with: static_library(
    'base',
    'error.c',
    'hash.c',
    'secret.c',
    'shared.c',
    'vm.c',
    include_directories: private_headers,
    dependencies: [crypto, xxhash],
  ),
  include_directories: private_headers,
  dependencies: [bsd.partial_dependency(compile_args: true), threads, xxhash],
)
