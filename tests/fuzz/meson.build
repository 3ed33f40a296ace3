# From an archive, the linker takes only the parts that a target uses, and never a main().
parts = {}
foreach name, program : {'client': libpmkv, 'pmkvd': pmkvd, 'pmkvadm': pmkvadm}
  archive = static_library(
    'fuzzed-' + name,
    objects: program.extract_all_objects(recursive: false),
    build_by_default: false,
  )
  parts += {name: declare_dependency(link_with: archive)}
endforeach

samples = declare_dependency(
  compile_args: '-DSAMPLES="@0@"'.format(meson.project_source_root() / 'tests/daemon/samples'),
)
eavesdropping = declare_dependency(sources: 'converse.c', link_args: '-Wl,--wrap=pv_post')
adm_main = declare_dependency(
  link_whole: static_library(
    'fuzzed-main',
    meson.project_source_root() / 'tools/pmkvadm/main.c',
    c_args: ['-Dmain=pmkvadm_main', '-Wno-missing-prototypes', cluster_args],
    include_directories: public_headers,
    build_by_default: false,
  ),
)

run = find_program('run')
clang_build = meson.current_build_dir() / 'clang'

# Only the script's own build, with Clang, asks for these programs.
foreach name, uses : {
  'config': [parts['pmkvd'], shard, bsd, cjson, samples],
  'dump': [adm_main, parts['pmkvadm'], pmkvadm_deps, base],
  'journal': [media, store],
  'pool': [store],
  'replies': [parts['client'], shard, cjson, eavesdropping],
  'rings': [provider],
  'secrets': [parts['pmkvd'], parts['client'], shard, bsd, cjson],
  'wire': [parts['client'], shard, cjson, eavesdropping],
}
  executable(
    'fuzz-' + name,
    name + '.c',
    'fuzz.c',
    'scratch.c',
    dependencies: uses,
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
  if not sanitized
    test(
      'fuzz-@0@-5-minutes'.format(name),
      run,
      args: [clang_build, name, '--', '-max_total_time=300'],
      suite: ['fuzz-long', 'long'],
      timeout: 900,
    )
  endif
endforeach

if not sanitized
  # Most of a short run is its build.
  test(
    'fuzz',
    run,
    args: clang_build + '-short',
    env: {'OPTIMIZATION': '0'},
    suite: 'fuzz',
    timeout: 600,
  )
endif

corruptions = executable('corruptions', 'corruptions.c', 'scratch.c', dependencies: [pmkv, base])
test('corruptions', corruptions, args: ['0', sanitized ? '100' : '400'], suite: 'fuzz', timeout: 120)
test('corruptions-10000', corruptions, args: ['0', '10000'], suite: ['fuzz', 'long'], timeout: 900)
