ledger = executable('ledger', 'ledger.c', dependencies: pmkv)

# It uses the whole build, and both cores.
test(
  'guest',
  find_program('suite'),
  args: (sanitized ? ['--sanitized'] : []) + [meson.project_build_root()],
  depends: [
    access_suite,
    cdp,
    client_suite,
    disk_shim,
    ledger,
    nbdkit.found() ? nbdkit_plugin : [],
    pmkv_ado,
    passthru,
    pmkvadm,
    pmkvd,
    provider_tests,
    test_nvdimm,
    test_window,
  ],
  suite: 'guest',
  is_parallel: false,
  timeout: 900,
)
