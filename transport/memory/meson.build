library_sources += files('links.cpp', 'mapping.cpp', 'peer_access.cpp', 'region.cpp', 'shareable.cpp',
                         'symmetric.cpp', 'window.cpp')
