module_exports = meson.current_source_dir() / 'module.map'

install_subdir('common', install_dir: include_install_dir / 'tutti' / 'algos', strip_directory: true)

foreach name : nvcc.found() ? ['experts', 'mesh', 'multicast', 'packet'] : []
  fatbin = custom_target(input: name / 'kernels.cu', output: name + '.fatbin', depfile: name + '.d',
                         command: fatbin_command)
  kernel_images += {name: custom_target(input: fatbin, output: name + '_image.c', capture: true,
                                        command: embed_command + ['tutti_' + name + '_image'])}
endforeach

# Each module's folder holds a module.cpp. These are the images that its table names.
module_images = {
  'alltoallv': ['bulk', 'flagged', 'zero_copy'],
  'bruck': [],
  'direct': ['bulk', 'flagged', 'zero_copy'],
  'experts': ['experts'],
  'hierarchical': ['bulk'],
  'mesh': ['mesh'],
  'multicast': ['multicast'],
  'packet': ['packet'],
  'ring': ['bulk', 'flagged'],
  'shared': [],
  'tree': ['bulk', 'flagged'],
}

more_sources = {'experts': files('experts/arguments.cpp', 'experts/host_work.cpp', 'experts/sample.cpp')}

# Without it, GCC turns a prefetch for writing into one for reading. Older CPUs skip the instruction.
more_flags = {'shared': meson.get_compiler('cpp').get_supported_arguments('-mprfchw')}

bundled_modules = []
foreach name, image_names : module_images
  images = []
  foreach image : nvcc.found() ? image_names : []
    images += kernel_images[image]
  endforeach
  bundled_modules += shared_module(name, name / 'module.cpp', more_sources.get(name, []), images, name_prefix: '',
                                   include_directories: source_root, dependencies: [private_runtime, kit_dep],
                                   cpp_args: vectoriser_flags + more_flags.get(name, []),
                                   override_options: ['unity=off'],
                                   link_args: '-Wl,--version-script=' + module_exports, link_depends: module_exports,
                                   gnu_symbol_visibility: 'inlineshidden', install: true,
                                   install_dir: module_install_dir)
endforeach
