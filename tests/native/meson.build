probe_image = []
if nvcc.found()
  fatbin = custom_target(input: 'kernels.cu', output: 'probe.fatbin', depfile: 'probe.d', command: fatbin_command)
  probe_image = custom_target(input: fatbin, output: 'probe_image.c', capture: true, command: embed_command + ['probe_image'])
endif
probe_module = shared_module('probe', 'module.cpp', probe_image, name_prefix: '', include_directories: abi_include)

test_native = executable('test_native', 'batches.cpp', 'mesh.cpp', 'multicast.cpp', 'own_kernels.cpp', 'packets.cpp',
                         'registered.cpp', 'services.cpp', 'transfers.cpp', dependencies: harness_dep,
                         override_options: suite_options)

# Without a GPU, this runs the cases that host ranks can, and reports the others as skipped.
test('native variants', test_native, depends: bundled_modules + probe_module, timeout: 600)
test('native variants under fake MPS', test_native, depends: fake_gpu_needs + probe_module, timeout: 600,
     env: on_fake_gpu + ['TEST_LAUNCH=processes', 'FAKE_MPS=1', 'FAKE_IPC=1'])
test('registered buffers on fake GPUs', test_native, args: '--test-suite=registered-gpus', depends: fake_gpu_needs,
     timeout: 300, env: on_fake_gpu + ['TEST_LAUNCH=processes', 'FAKE_GPUS=3', 'FAKE_IPC=1'])
on_fake_switch = ['TEST_LAUNCH=processes', 'FAKE_GPUS=8', 'FAKE_LINK=nvswitch']
test('multicast on a fake NVSwitch', test_native, args: '--test-suite=multicast*', depends: fake_gpu_needs, timeout: 300,
     env: on_fake_gpu + on_fake_switch + 'FAKE_MULTICAST_MIB=4')
test('multicast on a fake driver that lacks it', test_native, args: '--test-suite=multicast-setting', timeout: 300,
     depends: bundled_modules + old_fake_driver,
     env: ['TEST_HOME=gpu', 'TUTTI_CUDA_DRIVER=' + old_fake_driver.full_path()] + on_fake_switch)
test('native variants under tutti verify', find_program('verify_test.sh'), args: meson.project_build_root(),
     depends: fake_gpu_needs + [probe_module, tutti_command], timeout: 600, env: on_fake_gpu, suite: 'threadless')
