test_modules = executable('test_modules', 'described.cpp', 'estimates_test.cpp', 'plans_test.cpp', 'topology_test.cpp',
                          'traffic.cpp', dependencies: [tutti_dep, doctest_main_dep, fmt])
test('modules', test_modules, depends: bundled_modules, timeout: 300)
