test_failures = executable('test_failures', 'mismatches.cpp', 'stalls.cpp', 'visibility.cpp', '../host/loans.cpp',
                           '../../core/kills.cpp', '../../core/membership.cpp', '../../core/process.cpp',
                           '../../core/resources.cpp',
                           dependencies: [harness_dep, json], override_options: suite_options)

test('failures on host threads', test_failures, depends: bundled_modules, timeout: 600)
test('failures on host processes', test_failures, depends: bundled_modules, timeout: 600,
     env: ['TEST_LAUNCH=processes'], args: ['--test-suite=aborts'])

test('failures on a fake GPU', test_failures, depends: fake_gpu_needs, timeout: 600, env: on_fake_gpu,
     args: ['--test-suite=aborts,kills,sequence,stalls'])
