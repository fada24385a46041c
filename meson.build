project('tutti', 'c', 'cpp', version: '0.2.0', meson_version: '>=1.0',
        default_options: ['cpp_std=c++20', 'c_std=c99', 'buildtype=custom', 'optimization=2', 'debug=false',
                          'warning_level=2', 'b_lundef=false'])

cpp = meson.get_compiler('cpp')
# Host and GPU ranks must get the same bits, so neither may fuse a multiply and an add.
add_project_arguments('-ffp-contract=off', '-Wshadow', '-Wno-missing-field-initializers', language: 'cpp')
add_project_arguments('-DTUTTI_NO_DEPRECATED', language: ['c', 'cpp'])

json = dependency('nlohmann_json')
threads = dependency('threads')
dl = cpp.find_library('dl', required: false)
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))

if nvcc.found()
  add_project_arguments('-DTUTTI_HAS_KERNELS', language: 'cpp')
endif

# A wheel has no folders but its packages, so there the package is the prefix of a whole installation.
is_wheel = get_option('python')
if is_wheel
  python = import('python').find_installation(pure: false)
  package_dir = python.get_install_dir() / 'tutti'
  libdir = 'lib'
  includedir = 'include'
  bin_install_dir = package_dir / 'bin'
  lib_install_dir = package_dir / libdir
  include_install_dir = package_dir / includedir
else
  libdir = get_option('libdir')
  includedir = get_option('includedir')
  bin_install_dir = get_option('bindir')
  lib_install_dir = libdir
  include_install_dir = includedir
endif
module_install_dir = lib_install_dir / 'tutti' / 'modules'
source_root = include_directories('.')

subdir('runtime')
subdir('abi')
internal = declare_dependency(include_directories: [source_root, abi_include], dependencies: [fmt, threads, dl])

# Each layer appends its sources and what they need.
library_sources = []
library_dependencies = [internal, json]
subdir('base')
subdir('device')
subdir('transport')
subdir('exec')
subdir('core')

# Tests of one layer link this archive; everything else links libtutti.
layers = static_library('tutti_layers', library_sources, link_whole: host_fold, dependencies: library_dependencies,
                        gnu_symbol_visibility: 'inlineshidden', pic: true)
layers_dep = declare_dependency(link_with: layers, dependencies: library_dependencies)

subdir('bindings')
subdir('algos')
subdir('tools')
if is_wheel
  subdir_done()
endif
subdir('examples')
doctest = dependency('doctest', required: get_option('tests').disable_auto_if(meson.is_subproject()))
if doctest.found()
  subdir('tests')
endif
