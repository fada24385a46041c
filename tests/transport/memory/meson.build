test('memory',
     executable('test_memory', 'hwloc_xml.cpp', 'job.cpp', 'links.cpp', 'peer_budget.cpp', 'topology.cpp', 'windows.cpp',
                override_options: suite_options, dependencies: [layers_dep, doctest_main_dep]),
     depends: fake_driver, timeout: 300)
test('sixteen GPUs',
     executable('test_sixteen_gpus', 'sixteen_gpus.cpp', override_options: suite_options, dependencies: harness_dep),
     depends: [fake_driver, bundled_modules], timeout: 300)
test('small /dev/shm', find_program('small_shm.sh'), args: meson.project_build_root(),
     depends: [tutti_command, bundled_modules], timeout: 300)
