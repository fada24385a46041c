test_modules = executable('test_modules', 'bruck_test.cpp', 'estimates_test.cpp', 'plans_test.cpp', 'scale_test.cpp',
                          'topology_test.cpp', 'traffic.cpp', dependencies: [models_dep, json])
test('modules', test_modules, depends: bundled_modules, suite: 'threadless', timeout: 300)
