test_nccl = executable('test_nccl', 'calls_test.cpp', 'comms_test.cpp', 'settings_test.cpp', link_with: libnccl,
                       dependencies: [internal, doctest_main_dep, tutti_dep])
test('nccl', test_nccl, depends: bundled_modules, timeout: 120)
test('nccl_interface', find_program('check-interface'), args: [libnccl], timeout: 120)
