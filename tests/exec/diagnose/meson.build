test_failures = executable('test_failures', 'mismatches.cpp', 'stalls.cpp', 'visibility.cpp', '../host/loans.cpp',
                           '../../core/kills.cpp', '../../core/membership.cpp', '../../core/process.cpp',
                           '../../core/resources.cpp',
                           dependencies: [harness_dep, json], override_options: suite_options)
test_records = executable('test_records', 'records.cpp', dependencies: harness_dep, override_options: suite_options)
test('records on host threads', test_records, depends: [tutti_command, bundled_modules], timeout: 300)
test('records on a fake GPU', test_records, depends: [tutti_command, fake_gpu_needs], timeout: 300, env: on_fake_gpu)

test('failures on host threads', test_failures, depends: bundled_modules, timeout: 600)
test('failures on host processes', test_failures, depends: bundled_modules, timeout: 600,
     env: ['TEST_LAUNCH=processes'], args: ['--test-suite=aborts'])

test('failures on a fake GPU', test_failures, depends: fake_gpu_needs, timeout: 600, env: on_fake_gpu,
     args: ['--test-suite=aborts,kills,sequence,stalls'])

test_blame = executable('test_blame', 'blame.cpp', 'status.cpp', 'stragglers.cpp', dependencies: [harness_dep, json],
                        cpp_args: '-DTUTTI_TEST_HAS_UCX=' + have_ucx.to_string(), override_options: suite_options)
foreach suite : ['blame', 'stragglers', 'status']
  test(suite, test_blame, args: '--test-suite=' + suite, depends: [bundled_modules, tutti_command], timeout: 600)
endforeach
test('stragglers under fake MPS', test_blame, depends: fake_gpu_needs, timeout: 600,
     env: on_fake_gpu + ['TEST_LAUNCH=processes', 'FAKE_MPS=1', 'FAKE_IPC=1'], args: ['--test-suite=stragglers'])
test('verdicts', executable('test_verdicts', 'verdicts.cpp', dependencies: [layers_dep, doctest_main_dep]), timeout: 120)
test('mismatch texts in a joint launch', test_blame, depends: fake_gpu_needs, timeout: 600, env: on_fake_gpu,
     args: '--test-case=a mismatch*')
