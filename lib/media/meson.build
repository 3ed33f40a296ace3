# All but disk.c, in whose place the power-loss simulator links its own disk.
media_sources = files(
  'anonymous.c',
  'catalog.c',
  'checkpoint.c',
  'direct.c',
  'directory.c',
  'file.c',
  'image.c',
  'journal.c',
  'label.c',
  'mapping.c',
  'names.c',
  'poison.c',
  'ram.c',
  'replay.c',
  'stream.c',
  'wipe.c',
  'writer.c',
)
media_deps = [base, pmem2]

media = declare_dependency(
  link_with: static_library('media', media_sources, 'disk.c', dependencies: media_deps),
  dependencies: media_deps,
)
