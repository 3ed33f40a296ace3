if not curl.found()
  subdir_done()
endif

tally = shared_module('tally', 'tally.c', name_prefix: '', include_directories: public_headers)
cluster_rig = declare_dependency(
  link_with: static_library('rig', 'data.c', 'rig.c', dependencies: [base, cmocka, pmkv_cluster]),
  dependencies: [base, cmocka, pmkv_cluster],
)
cluster_suite = executable(
  'cluster-suite',
  'calls.c',
  'failures.c',
  'main.c',
  'moves.c',
  'plugins.c',
  dependencies: [cluster_rig, pmkv_cdp],
)
cluster_faults = executable('cluster-faults', 'faults.c', 'history.c', dependencies: [cluster_rig, linear])

# In a user namespace, the rig can make network namespaces without being root.
foreach name, run : {
  'suite': [cluster_suite, []],
  'faults': [cluster_faults, ['/dev/shm', '1', '1']],
  'long-tmpfs': [cluster_faults, ['/dev/shm', '5', '2']],
  'long-disk': [cluster_faults, ['/var/tmp', '5', '3']],
}
  test(
    'cluster-' + name,
    find_program('unshare'),
    args: ['--map-root-user', run[0], pmkvd, tally, cdp, run[1]],
    depends: pmkv_ado,
    suite: ['cluster'] + (name.startswith('long') or (sanitized and name == 'suite') ? ['long'] : []),
    timeout: 600,
  )
endforeach

test('cluster-place', executable('cluster-place', 'place.c', dependencies: [cluster_agent, cmocka]), suite: 'cluster')
test('cluster-adm', find_program('adm.sh'), env: adm_env, depends: adm_programs, suite: 'cluster', timeout: 300)
