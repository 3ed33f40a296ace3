# What makes an installed pmkv a service. Each folder is one that its reader searches under /usr
# and /usr/local alike.
paths = {
  'bindir': get_option('prefix') / get_option('bindir'),
  'sysconfdir': get_option('prefix') / get_option('sysconfdir'),
}
configure_file(
  input: 'systemd/pmkvd.service.in',
  output: 'pmkvd.service',
  configuration: paths,
  install_dir: 'lib/systemd/system',
)
install_data('systemd/sysusers.conf', rename: 'pmkv.conf', install_dir: 'lib/sysusers.d')
install_data('systemd/70-pmkv.rules', install_dir: 'lib/udev/rules.d')

# Not in sysconfdir, where each install would replace the operator's own.
install_data('systemd/pmkvd.conf', install_dir: get_option('datadir') / 'pmkv')

completions = get_option('datadir') / 'bash-completion' / 'completions'
foreach program : ['pmkvadm', 'pmkvd', 'pmkv-bench']
  install_data('completion.bash', rename: program, install_dir: completions)
endforeach

if get_option('module').allowed()
  dkms_dir = 'src' / 'pmkv-' + meson.project_version()
  # By name, since the folder may also hold what make has built there.
  foreach name : [
    'Kbuild',
    'extents.c',
    'extents.h',
    'ioctl.h',
    'main.c',
    'verbs.c',
    'verbs.h',
    'window.c',
    'window.h',
  ]
    install_data('..' / 'kmod' / name, install_dir: dkms_dir)
  endforeach
  configure_file(
    input: 'dkms.conf.in',
    output: 'dkms.conf',
    configuration: {'version': meson.project_version()},
    install_dir: dkms_dir,
  )
endif
