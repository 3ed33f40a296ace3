# All that make no system call on a file: the power-loss simulator links its own disk with them.
media_sources = files(
  'anonymous.c',
  'catalog.c',
  'checkpoint.c',
  'dax.c',
  'devdax.c',
  'device.c',
  'direct.c',
  'directory.c',
  'file.c',
  'health.c',
  'holdings.c',
  'image.c',
  'journal.c',
  'label.c',
  'mapped.c',
  'mapping.c',
  'names.c',
  'poison.c',
  'ram.c',
  'regions.c',
  'replay.c',
  'stream.c',
  'volume.c',
  'window.c',
  'wipe.c',
  'writer.c',
)
media_deps = [base, daxctl, ndctl, pmem2]

media = declare_dependency(
  link_with: static_library('media', media_sources, 'disk.c', 'remains.c', dependencies: media_deps),
  dependencies: media_deps,
)
