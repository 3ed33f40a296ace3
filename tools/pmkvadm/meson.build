if not is_variable('pmkv')
  subdir_done()
endif

pmkvadm = executable(
  'pmkvadm',
  'batch.c',
  'dump.c',
  'export.c',
  'files.c',
  'import.c',
  'keys.c',
  'main.c',
  'options.c',
  'output.c',
  'pool.c',
  'progress.c',
  'report.c',
  'stream.c',
  'usage.c',
  # libresolv is where glibc keeps base64.
  dependencies: [pmkv, bsd, cjson, xxhash, cc.find_library('resolv')],
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
