nbdkit = dependency('nbdkit', version: '>= 1.30', required: get_option('nbdkit'))
if not nbdkit.found()
  subdir_done()
endif

nbdkit_plugin = shared_module(
  'nbdkit-pmkv-plugin',
  'plugin.c',
  name_prefix: '',
  dependencies: [volume, nbdkit],
  install: true,
  install_dir: get_option('libdir') / 'nbdkit' / 'plugins',
  install_rpath: '$ORIGIN/../..:$ORIGIN',
)

# nbdkit finds a short name in its own directory, and a bare file name where libraries are.
install_symlink(
  'nbdkit-pmkv-plugin.so',
  pointing_to: 'nbdkit/plugins/nbdkit-pmkv-plugin.so',
  install_dir: get_option('libdir'),
)
