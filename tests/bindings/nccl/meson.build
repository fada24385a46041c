test_nccl = executable('test_nccl', 'calls_test.cpp', 'comm_id_test.cpp', 'comms_test.cpp', 'process_test.cpp',
                       'settings_test.cpp', link_with: libnccl,
                       dependencies: [internal, doctest_main_dep, tutti_dep])
test('nccl', test_nccl, depends: bundled_modules, timeout: 120)
# It dials the address, so only inside namespaces of its own.
test('nccl_dead_address', find_program('../../transport/network/with-machines'),
     depends: bundled_modules, timeout: 120,
     args: [test_nccl, '--test-case=a program that broadcasts its ids needs nothing of NCCL_COMM_ID'],
     env: {'DEAD_ADDRESS': '192.0.2.9:29400'})
test('nccl_exit', executable('test_nccl_exit', 'exit_test.cpp', link_with: libnccl, include_directories: source_root),
     depends: bundled_modules, timeout: 120,
     env: {'CUDA_VISIBLE_DEVICES': '-1', 'TUTTI_INTERFACE': 'lo', 'TUTTI_TIMEOUT_MS': '30000'})
test('nccl_interface', find_program('check-interface'), args: [libnccl], suite: 'threadless', timeout: 120)

# A process of its own, since the first driver that a process loads stays.
test_nccl_devices = executable('test_nccl_devices', 'devices_test.cpp', link_with: libnccl,
                               dependencies: [internal, doctest_main_dep, tutti_dep])
if nvcc.found()
  test('nccl_devices', test_nccl_devices, depends: [bundled_modules, fake_driver], timeout: 120,
       env: {'TUTTI_CUDA_DRIVER': fake_driver.full_path(), 'FAKE_GPUS': '2', 'FAKE_LINK': 'nvswitch'})
endif
