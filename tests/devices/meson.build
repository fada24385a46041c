test_devices = executable('test_devices', 'dispatch.cpp', 'dynamic.cpp', 'graphs.cpp', 'links.cpp', 'memory_kinds.cpp',
                          'sharing.cpp', 'streams.cpp', dependencies: harness_dep, override_options: suite_options)
test_late_load = executable('test_late_load', 'late_load.cpp', dependencies: [doctest_main_dep, internal],
                            override_options: suite_options)

# Without a GPU, this runs the cases that host ranks can, and reports the others as skipped.
test('devices', test_devices, depends: bundled_modules, timeout: 600)
test('late load', test_late_load, depends: [libtutti, bundled_modules])
