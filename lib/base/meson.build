base = declare_dependency(
  link_with: static_library(
    'base',
    'error.c',
    'hash.c',
    'shared.c',
    'vm.c',
    include_directories: private_headers,
    dependencies: xxhash,
  ),
  include_directories: private_headers,
  dependencies: [bsd.partial_dependency(compile_args: true), threads, xxhash],
)
