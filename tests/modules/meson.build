described = static_library('described', 'described.cpp', dependencies: [tutti_dep, doctest_main_dep, fmt])

test_modules = executable('test_modules', 'estimates_test.cpp', 'plans_test.cpp', 'topology_test.cpp', 'traffic.cpp',
                          link_with: described, dependencies: [tutti_dep, doctest_main_dep, fmt])
test('modules', test_modules, depends: bundled_modules, suite: 'threadless', timeout: 300)

# These run real ranks, in the world that the environment names.
test_examples = executable('test_examples', 'halving_doubling_test.cpp', 'int8_test.cpp', 'rmsnorm_test.cpp',
                           'wrong_module_test.cpp', link_with: described, dependencies: harness_dep)
test('examples', test_examples, depends: bundled_modules + example_modules, timeout: 300)

# Programs built outside the tree have no sanitizer runtime.
if get_option('b_sanitize') == 'none'
  test('installed modules', find_program('installed.sh'), timeout: 600,
       args: [meson.project_build_root(), get_option('prefix'), get_option('libdir'),
              nvcc.found() ? nvcc.full_path() : ''])
endif
