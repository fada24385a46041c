module_exports = meson.current_source_dir() / 'module.map'

bundled_modules = []
foreach name : ['alltoallv', 'direct', 'hierarchical', 'ring', 'tree']
  bundled_modules += shared_module(name, name / 'module.cpp', name_prefix: '',
                                   include_directories: [source_root, abi_include],
                                   link_args: ['-Wl,--version-script=' + module_exports, '-Wl,--no-undefined'],
                                   link_depends: module_exports, gnu_symbol_visibility: 'inlineshidden',
                                   install: true, install_dir: module_install_dir)
endforeach
