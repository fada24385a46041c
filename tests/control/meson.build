test_control = executable('test_control', 'bootstrap_test.cpp', 'death_test.cpp', 'launcher_test.cpp', 'mesh_test.cpp',
                          have_ucx ? 'proxy_test.cpp' : [], dependencies: [layers_dep, doctest_main_dep],
                          override_options: ['optimization=0'])
test('control', test_control, timeout: 180)
