fake_driver = shared_library('fake_cuda', 'graphs.cpp', 'kernels.cpp', 'machine.cpp', 'memory.cpp', 'queue.cpp',
                             'streams.cpp', meson.project_source_root() / 'exec/host/worker.cpp',
                             meson.project_source_root() / 'exec/host/user_buffers.cpp',
                             link_with: host_fold, dependencies: internal, link_depends: 'exports.map',
                             link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
                                         '-Wl,-z,nodelete'])

old_fake_driver = shared_library('fake_cuda_12_2', objects: fake_driver.extract_all_objects(recursive: true),
                                 link_with: host_fold, dependencies: internal, link_depends: 'exports_12_2.map',
                                 link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports_12_2.map',
                                             '-Wl,-z,nodelete'])
