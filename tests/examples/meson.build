# These run real ranks, in the world that the environment names.
test_examples = executable('test_examples', 'halving_doubling_test.cpp', 'int8_test.cpp', 'native_all_reduce_test.cpp',
                           'rmsnorm_test.cpp', '../core/select/wrong_module_test.cpp',
                           dependencies: [harness_dep, models_dep])
test('examples', test_examples, depends: bundled_modules + example_modules, timeout: 300)

# Programs built outside the tree have no sanitizer runtime.
if get_option('b_sanitize') == 'none'
  test('installed modules', find_program('installed.sh'), timeout: 600,
       args: [meson.project_build_root(), get_option('prefix'), get_option('libdir'),
              nvcc.found() ? nvcc.full_path() : ''])
endif
