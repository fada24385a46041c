node_files = []
foreach name : ['flat_pci.xml', 'gpu_numa_nodes.xml', 'two_gpus_a_switch.xml']
  node_files += import('fs').copyfile('../topology' / name)
endforeach
test('memory',
     executable('test_memory', 'fixture.cpp', 'links.cpp', 'peer_budget.cpp', 'windows.cpp',
                '../topology/hwloc_xml.cpp', '../topology/nodes.cpp', '../topology/rdma_ports.cpp',
                '../topology/topology.cpp',
                override_options: suite_options, dependencies: [layers_dep, harness_dep]),
     depends: node_files + fake_driver, timeout: 300)
test('sixteen GPUs',
     executable('test_sixteen_gpus', 'sixteen_gpus.cpp', override_options: suite_options, dependencies: harness_dep),
     depends: [fake_driver, bundled_modules], timeout: 300)
test('small /dev/shm', find_program('small_shm.sh'), args: meson.project_build_root(),
     depends: [tutti_command, bundled_modules], timeout: 300)
