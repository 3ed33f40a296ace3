if not have_dsa
  subdir_done()
endif

# The guest's boot "ado" runs it too.
dsa_example = executable(
  'region',
  meson.project_source_root() / 'man/examples/dsa/region.c',
  include_directories: public_headers,
  dependencies: ibverbs,
)

dsa_suite = executable(
  'dsa-suite',
  'access.c',
  'device.c',
  'events.c',
  'faults.c',
  'main.c',
  'objects.c',
  'outages.c',
  'requests.c',
  'threads.c',
  objects: client_suite.extract_objects('data.c', 'files.c', 'rig.c'),
  link_with: dsa_driver,
  dependencies: [pmkv, base, cmocka, ibverbs],
)

# The driver does not know the transport or the medium, so the slow ones take only what they alter.
foreach name, args : {
  'file': ['file', 'tmpfs'],
  'shm': ['shm', 'tmpfs'],
  'tcp-disk-order': ['tcp', 'disk', '*_in_order'],
  'tcp-disk-outages': ['tcp', 'disk', '*the_d*'],
}
  test('dsa-' + name, dsa_suite, args: [pmkvd, disk_shim, args], suite: 'dsa', timeout: 300)
endforeach

test(
  'dsa-installed',
  find_program('installed.sh'),
  args: [meson.project_build_root(), sanitized ? '10000' : '100000'],
  env: {
    'CC': ' '.join(cc.cmd_array()),
    'PREFIX': get_option('prefix'),
    'LIBDIR': get_option('libdir'),
  },
  depends: [dsa_driver, pmkvadm, pmkvd],
  suite: 'dsa',
  timeout: 300,
)
