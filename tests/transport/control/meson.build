test_control = executable('test_control', 'bootstrap_test.cpp', 'control_plane_test.cpp', 'death_test.cpp',
                          'jobs_test.cpp', 'launcher_test.cpp', have_ucx ? '../network/proxy_test.cpp' : [],
                          dependencies: [layers_dep, harness_dep], override_options: suite_options)
test('control', test_control, timeout: 180)

member = executable('member', 'member.cpp', dependencies: [tutti_dep, fmt], override_options: suite_options)
if have_ucx
  test('addresses', find_program('addresses'), args: [member], depends: bundled_modules, timeout: 300)
endif
