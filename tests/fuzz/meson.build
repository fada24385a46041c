# Each is <name>_fuzzer.cpp, with seeds in corpus/<name>. With clang and -Dcpp_args=-fsanitize=fuzzer-no-link they run
# under libFuzzer; otherwise replay.cpp feeds them the seeds and seeded mutations.
fuzzers = {
  'bootstrap': layers_dep,
  'id': layers_dep,
  'matrix': declare_dependency(link_with: tools_core, dependencies: tools_dep),
  'plan': tutti_dep,
  'records': declare_dependency(link_with: tools_report, dependencies: tools_dep),
  'settings': layers_dep,
  'tuning': layers_dep,
}

has_libfuzzer = '-fsanitize=fuzzer-no-link' in get_option('cpp_args')
replay = has_libfuzzer ? [] : static_library('fuzz_replay', 'replay.cpp')
foreach name, library : fuzzers
  fuzzer = executable(name + '_fuzzer', name + '_fuzzer.cpp', link_with: replay, dependencies: [library, internal],
                      link_args: has_libfuzzer ? ['-fsanitize=fuzzer'] : [])
  if not has_libfuzzer
    test('fuzz ' + name, fuzzer, args: meson.current_source_dir() / 'corpus' / name, depends: bundled_modules,
         suite: 'threadless', timeout: 120)
  endif
endforeach
