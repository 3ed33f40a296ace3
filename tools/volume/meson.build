# Shared by pmkvadm and the nbdkit plugin, and built on the installed headers alone.
volume_dependencies = [pmkv, pmkv_cdp, pmkv_dedup, bsd.partial_dependency(compile_args: true), threads]
volume = declare_dependency(
  link_with: static_library(
    'volume',
    'batch.c',
    'claim.c',
    'dedup.c',
    'history.c',
    'keys.c',
    'lease.c',
    'manage.c',
    'map.c',
    'queue.c',
    'times.c',
    'view.c',
    'volume.c',
    dependencies: volume_dependencies,
  ),
  include_directories: '..',
  dependencies: volume_dependencies,
)
