test('consensus', executable('test_consensus', 'consensus.cpp', 'simulation.cpp', dependencies: [layers_dep, harness_dep]),
     timeout: 300)

test_recovery = executable('test_recovery', 'partitions.cpp', 'recover.cpp', dependencies: harness_dep,
                           override_options: suite_options)
test_chaos = executable('test_chaos', 'chaos.cpp', 'chaos_plan.cpp', 'chaos_worker.cpp', dependencies: harness_dep,
                        override_options: suite_options)
if have_ucx
  with_machines = find_program('../../transport/network/with-machines')
  test('recovery', test_recovery, args: ['--test-suite=recovery'], depends: bundled_modules, timeout: 300)
  test('recovery from partitions', with_machines, args: [test_recovery, '--test-suite=partitions'],
       depends: bundled_modules, timeout: 300)
  test('chaos', with_machines, args: [test_chaos], depends: bundled_modules, timeout: 600)
  test('chaos on a fake GPU', test_chaos, env: on_fake_gpu + ['TEST_LAUNCH=processes', 'FAKE_MPS=1', 'TEST_ROUNDS=2'],
       depends: fake_gpu_needs, timeout: 600)
endif
