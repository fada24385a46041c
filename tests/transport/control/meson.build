test_control = executable('test_control', 'bootstrap_test.cpp', 'death_test.cpp', 'jobs_test.cpp', 'launcher_test.cpp',
                          'mesh_test.cpp', have_ucx ? 'proxy_test.cpp' : [], dependencies: [layers_dep, doctest_main_dep],
                          override_options: ['optimization=0'])
test('control', test_control, timeout: 180)

member = executable('member', 'member.cpp', dependencies: [tutti_dep, fmt], override_options: ['optimization=0'])
if have_ucx
  test('addresses', find_program('addresses'), args: [member], depends: bundled_modules, timeout: 300)
endif
