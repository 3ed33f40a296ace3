ledger = executable('ledger', 'ledger.c', dependencies: pmkv)

# It uses the whole build, and both cores.
test(
  'guest',
  find_program('suite'),
  args: (get_option('b_sanitize') == 'none' ? [] : ['--sanitized']) + [meson.project_build_root()],
  depends: [pmkvd, pmkvadm, client_suite, disk_shim, provider_tests, ledger],
  suite: 'guest',
  is_parallel: false,
  timeout: 900,
)
