cdp_model = declare_dependency(sources: 'model.c', include_directories: ['../crash', '../plugins'], dependencies: base)

cdp_crash = executable('crash-cdp', 'crash.c', cdp_sources, dependencies: [cdp_model, simulated_host, pmkv_cdp])
foreach medium, images : {'pmem': '4000', 'file': '1500'}
  foreach suite, count : {'cdp': optimised ? images : '400', 'long': images + '0'}
    test(
      'crash-cdp-@0@-@1@'.format(medium, count),
      cdp_crash,
      args: [medium, count],
      # What a plugin holds when its host dies is never freed.
      env: {'ASAN_OPTIONS': 'detect_leaks=0'},
      suite: suite,
      timeout: 600,
    )
  endforeach
endforeach

cdp_suite = executable(
  'cdp-suite',
  'history.c',
  'main.c',
  'refusals.c',
  'tier.c',
  '../ado/ops.c',
  '../ado/rig.c',
  include_directories: '../../daemon/plugins/cdp',
  dependencies: [cdp_model, pmkv_cdp, cjson, cmocka],
)
scribble = shared_module('scribble', 'scribble.c', include_directories: public_headers)
foreach scheme, place : {'tcp': 'lines', 'shm': 'disk', 'file': 'tmpfs'}
  test(
    'cdp-@0@-@1@'.format(scheme, place),
    cdp_suite,
    args: [pmkvd, scribble, scheme, place],
    depends: [pmkv_ado, cdp, passthru],
    suite: scheme == 'tcp' or not sanitized ? 'cdp' : 'long',
    timeout: 300,
  )
endforeach

age_out = executable('age-out', 'age_out.c', dependencies: pmkv_cdp)
test(
  'cdp-guarded',
  find_program('guarded.sh'),
  env: adm_env + {'AGE_OUT': age_out.full_path()},
  depends: [adm_programs, age_out, cdp],
  suite: 'cdp',
  timeout: 120,
)
