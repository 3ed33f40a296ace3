# From an archive, the linker takes only the parts that a target uses, and never a main().
parts = {}
foreach name, program : {'client': libpmkv, 'pmkvd': pmkvd}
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

# Only the script's own build, with Clang, asks for these.
foreach name, uses : {
  'config': [parts['pmkvd'], shard, bsd, cjson, samples],
  'journal': [media, store],
  'pool': [store],
  'rings': [provider],
  'wire': [parts['client'], shard, cjson, eavesdropping],
}
  executable(
    'fuzz-' + name,
    name + '.c',
    'fuzz.c',
    dependencies: uses,
    link_args: '-fsanitize=fuzzer',
    build_by_default: false,
  )
endforeach

if not sanitized
  test('fuzz', find_program('run'), args: meson.current_build_dir() / 'clang', suite: 'fuzz', timeout: 600)
endif
