test_select = executable('test_select', 'registry_test.cpp', 'scripted.cpp', 'selection_test.cpp', 'tuning_test.cpp',
                         'verifier_test.cpp', dependencies: [tutti_dep, doctest_main_dep, fmt, dl])
test('select', test_select, depends: bundled_modules, suite: 'threadless', timeout: 120)
