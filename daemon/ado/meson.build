# It links libpmkv so that plugins which use that find it loaded.
pmkv_ado = executable(
  'pmkv-ado',
  'callbacks.c',
  'channel.c',
  'main.c',
  'mapping.c',
  'sandbox.c',
  'search.c',
  'slot.c',
  'syscalls.c',
  dependencies: [base, media, pmkv, provider, seccomp],
  install: true,
  install_dir: plugin_dir,
  install_rpath: '$ORIGIN/..',
)

# In the build tree, links give the daemon and the library the same neighbours as when installed.
foreach link, target : {
  'daemon/plugins/pmkv-ado': '../ado/pmkv-ado',
  'daemon/pmkv': 'plugins',
  'lib/client/pmkv': '../../daemon/plugins',
}
  path = meson.project_build_root() / link
  run_command('sh', '-c', 'mkdir -p "${2%/*}" && ln -sfn "$1" "$2"', 'sh', target, path, check: true)
endforeach
