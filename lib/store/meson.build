store_sources = files(
  'apply.c',
  'audit.c',
  'batch.c',
  'entry.c',
  'heap.c',
  'index.c',
  'owners.c',
  'range.c',
  'raw.c',
  'rbtree.c',
  'rebuild.c',
  'redo.c',
  'restore.c',
  'salvage.c',
  'scan.c',
  'segment.c',
  'snapshot.c',
  'space.c',
  'stamps.c',
  'store.c',
  'survey.c',
  'table.c',
  'value.c',
  'version.c',
  'view.c',
)

# The store knows media.h alone, so it links with any medium.
store = declare_dependency(
  link_with: static_library('store', store_sources, dependencies: base),
  dependencies: base,
)
