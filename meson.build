project(
  'pmkv',
  'c',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'buildtype=release', 'warning_level=2', 'werror=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPMKV_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden',
  '-fno-strict-aliasing',
  '-fstack-protector-strong',
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wpointer-arith',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wundef',
  '-Wvla',
  '-Wwrite-strings',
  '-Wno-unused-parameter',
  language: 'c',
)

bsd = dependency('libbsd')
cjson = dependency('libcjson')
cmocka = dependency('cmocka', required: get_option('tests'))
crypto = dependency('libcrypto', version: '>= 3.0')
daxctl = dependency('libdaxctl')
ibverbs = dependency('libibverbs', required: get_option('verbs'))
microhttpd = dependency('libmicrohttpd')
ndctl = dependency('libndctl')
pcre2 = dependency('libpcre2-8')
pmem2 = dependency('libpmem2')
rdmacm = dependency('librdmacm', required: get_option('verbs'))
seccomp = dependency('libseccomp')
ssl = dependency('libssl', version: '>= 3.0')
systemd = dependency('libsystemd')
threads = dependency('threads')
xxhash = dependency('libxxhash')

have_verbs = ibverbs.found() and rdmacm.found()

public_headers = include_directories('include')
private_headers = include_directories('include', 'lib', 'provider')
foreach name : ['device', 'plugin', 'pmkv', 'snapshot']
  install_headers('include' / 'pmkv' / name + '.h', subdir: 'pmkv')
endforeach

# From the bottom up: each layer may use those before it.
subdir('lib/base')
subdir('provider')
subdir('lib/media')
subdir('lib/store')
subdir('lib/wire')
subdir('lib/shard')
subdir('lib/client')
subdir('lib/pds')
subdir('provider/dsa')
subdir('lib/cluster')
subdir('daemon')
subdir('tools/volume')
subdir('tools/nbd')
subdir('tools/pmkvadm')
subdir('tools/bench')
subdir('man')
subdir('packaging')
if cmocka.found()
  subdir('tests')
endif
