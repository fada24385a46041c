module_exports = meson.current_source_dir() / 'module.map'

# Each module's folder holds module.cpp and these .cu files.
kernel_files = {
  'alltoallv': ['kernels'],
  'direct': ['kernels', 'flagged'],
  'hierarchical': ['kernels'],
  'ring': ['kernels'],
  'tree': ['kernels'],
}

bundled_modules = []
foreach name, stems : kernel_files
  images = []
  foreach stem : nvcc.found() ? stems : []
    image = '@0@_@1@'.format(name, stem)
    fatbin = custom_target(input: name / stem + '.cu', output: image + '.fatbin', depfile: image + '.d',
                           command: fatbin_command)
    images += custom_target(input: fatbin, output: image + '.c', capture: true,
                            command: embed_command + ['tutti_@0@_image'.format(image)])
  endforeach
  bundled_modules += shared_module(name, name / 'module.cpp', images, name_prefix: '',
                                   include_directories: [source_root, abi_include], dependencies: private_runtime,
                                   link_args: '-Wl,--version-script=' + module_exports, link_depends: module_exports,
                                   gnu_symbol_visibility: 'inlineshidden', install: true,
                                   install_dir: module_install_dir)
endforeach
