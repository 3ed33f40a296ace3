# A program that loads a sanitized library must be built with the same sanitizers.
sanitize = get_option('b_sanitize')

test(
  'manual',
  find_program('installed.sh'),
  args: [meson.project_source_root(), meson.project_build_root()],
  env: {
    'CC': ' '.join(cc.cmd_array()),
    'CFLAGS': sanitize == 'none' ? '' : '-fsanitize=' + sanitize,
    'PREFIX': get_option('prefix'),
    'LIBDIR': get_option('libdir'),
    'VERSION': meson.project_version(),
  },
  depends: [cdp, dedup, libpmkv_cdp, libpmkv_dedup, libpmkv, libpmkv_pds, libpmkv_versioning, passthru, pmkv_ado, pmkv_bench, pmkvadm, pmkvd, versioning],
  timeout: 120,
)
