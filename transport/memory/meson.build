library_sources += files('links.cpp', 'mapping.cpp', 'peer_access.cpp', 'region.cpp', 'window.cpp')
if not import('fs').read('../network/meson.build').contains('.cpp')
  library_sources += files('no_network.cpp')
endif
