abi_include = include_directories('.')
symbol_versions = meson.current_source_dir() / 'libtutti.map'
install_headers('tutti/tutti.h', 'tutti/device.h', 'tutti/module.h', 'tutti/inspect.h', subdir: 'tutti')
subdir('package')
