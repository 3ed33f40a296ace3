install_headers(meson.project_source_root() / 'include/pmkv/dsa.h', subdir: 'pmkv')

have_dsa = get_option('dsa').require(
  import('fs').read('abi.c').contains('"libibverbs.so.@0@"'.format(ibverbs.version())),
  error_message: 'the driver has not been checked against libibverbs @0@; see provider/dsa/abi.c'.format(
    ibverbs.version(),
  ),
).allowed()
summary('verbs driver for pmkv0', have_dsa, bool_yn: true)
if not have_dsa
  subdir_done()
endif

# libibverbs adds the suffix to a driver's name, and looks in this folder.
dsa_dir = get_option('libdir') / 'libibverbs'
dsa_driver = shared_library(
  'pmkv-rdmav34',
  'abi.c',
  'cq.c',
  'device.c',
  'events.c',
  'memory.c',
  'order.c',
  'peer.c',
  'post.c',
  'preload.c',
  'progress.c',
  'qp.c',
  'ranges.c',
  'regions.c',
  'work.c',
  dependencies: [pmkv, base, ibverbs],
  install: true,
  install_dir: dsa_dir,
  install_rpath: '$ORIGIN/..',
)

configure_file(
  input: 'pmkv.driver.in',
  output: 'pmkv.driver',
  configuration: {'folder': get_option('prefix') / dsa_dir},
  install_dir: get_option('sysconfdir') / 'libibverbs.d',
)

import('pkgconfig').generate(
  name: 'pmkv-dsa',
  description: 'pmkv as a device of libibverbs',
  libraries: '-libverbs',
  variables: 'driver=${libdir}/libibverbs/libpmkv-rdmav34.so',
)
