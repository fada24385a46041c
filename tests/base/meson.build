test_base = executable('test_base', 'settings_test.cpp', 'log_test.cpp', 'text_test.cpp',
                       dependencies: [layers_dep, doctest_main_dep], override_options: ['optimization=0'])
test('base', test_base)
