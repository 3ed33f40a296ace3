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

if not sanitized
  test(
    'guest-clients-whole',
    find_program('suite'),
    args: ['--long', meson.project_build_root(), 'client-disk', 'client-fsdax'],
    depends: [client_suite, disk_shim, pmkvadm, pmkvd],
    suite: 'long',
    is_parallel: false,
    timeout: 900,
  )
endif
