library_sources += files('describe.cpp', 'gpu_census.cpp', 'gpu_layout.cpp', 'hardware.cpp', 'nvml.cpp', 'peer_reads.cpp', 'place.cpp',
                         'port_choice.cpp', 'rdma_ports.cpp', 'topology.cpp')
# libibverbs is loaded at run time; only its header is needed.
library_dependencies += [dependency('hwloc', version: '>=2.1'),
                         dependency('libibverbs').partial_dependency(compile_args: true, includes: true)]
