library_sources += files('mapping.cpp', 'region.cpp')
if import('fs').read('../control/meson.build').contains('.cpp')
  library_sources += files('links.cpp', 'peer_access.cpp', 'window.cpp')
  if not import('fs').read('../network/meson.build').contains('.cpp')
    library_sources += files('no_network.cpp')
  endif
endif
