compat_programs = [adm_programs, cdp, dedup]
foreach name, needs : {
  'contents': [volume, pmkv_versioning, xxhash],
  'structures': [pmkv, pds, store, media],
  'talk': [pmkv, pmkv_cdp, pmkv_dedup, pmkv_versioning],
  'transcript': [pmkv, wire],
}
  compat_programs += executable(name, name + '.c', dependencies: needs)
endforeach

alias_target('compat-programs', compat_programs)

foreach part : ['stores', 'interfaces'] + (curl.found() ? ['cluster'] : [])
  test(
    'releases-' + part,
    find_program('releases.sh'),
    args: [meson.project_build_root(), part],
    depends: compat_programs,
    suite: 'compat',
    timeout: 300,
  )
endforeach

if not sanitized
  test('abi', find_program('abi.sh'), args: meson.project_build_root(), suite: 'compat', timeout: 120)
endif
