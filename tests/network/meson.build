test_network = executable('test_network', 'namespaces.cpp', 'ucx.cpp', dependencies: harness_dep,
                          override_options: suite_options)
crowd = executable('crowd', 'crowd.cpp', dependencies: [tutti_dep, fmt], override_options: suite_options)

if have_ucx
  test('network on loopback', test_network, args: ['--test-suite-exclude=namespaces,rdma'], env: ['TUTTI_INTERFACE=lo'],
       depends: bundled_modules, timeout: 300)
  test('network between namespaces', find_program('with-machines'), args: [test_network, '--test-suite=namespaces'],
       depends: bundled_modules, timeout: 600)
  test('network over RDMA', find_program('over-rdma'), args: [test_network], env: sanitized,
       depends: bundled_modules, timeout: 600)
  test('launchers', find_program('launchers'), args: [meson.project_build_root()], env: sanitized,
       depends: [bundled_modules, crowd, tutti_command], timeout: 600)
endif

mpi = dependency('ompi-c', required: false)
if mpi.found()
  executable('beside_mpi', 'beside_mpi.cpp', cpp_args: '-DOMPI_SKIP_MPICXX', dependencies: [tutti_dep, fmt, mpi.as_system()])
endif
