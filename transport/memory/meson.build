library_sources += files('buffer_sharing.cpp', 'links.cpp', 'mapping.cpp', 'multicast.cpp', 'peer_access.cpp',
                         'region.cpp', 'shareable.cpp', 'symmetric.cpp', 'window.cpp')
