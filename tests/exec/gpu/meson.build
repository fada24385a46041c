test_devices = executable('test_devices', 'block_budget.cpp', 'dynamic.cpp', 'dynamic_trial.cpp', 'graphs.cpp',
                          'links.cpp', 'memory_kinds.cpp', 'order.cpp', 'streams.cpp', '../shared_gpu/sharing.cpp',
                          dependencies: harness_dep, override_options: suite_options)

# Without a GPU, this runs the cases that host ranks can, and reports the others as skipped.
test('devices', test_devices, depends: bundled_modules, timeout: 600)

in_processes = on_fake_gpu + 'TEST_LAUNCH=processes'
test('devices on a fake GPU', test_devices, depends: fake_gpu_needs, timeout: 600, env: on_fake_gpu)
test('devices under fake MPS', test_devices, depends: fake_gpu_needs, timeout: 600, env: in_processes + 'FAKE_MPS=1',
     args: ['--test-suite=streams,graphs,sharing,order,blocks'])
test('devices in phases on a fake GPU', test_devices, depends: fake_gpu_needs, timeout: 600, env: in_processes,
     args: ['--test-suite=streams,graphs'])
test('graphs on a fake driver from before CUDA 12.3', test_devices, depends: bundled_modules + old_fake_driver,
     timeout: 600, env: ['TEST_HOME=gpu', 'TUTTI_CUDA_DRIVER=' + old_fake_driver.full_path()],
     args: ['--test-suite=graphs,order'])
