# nanobind ships as source, in a package that pip installs for the build.
nanobind_root = import('fs').parent(run_command(python, '-m', 'nanobind', '--include_dir', check: true).stdout().strip())
# The domain keeps Tutti's types and exceptions apart from those of other extensions, which have another C++ runtime.
nanobind_headers = declare_dependency(
  dependencies: python.dependency(),
  compile_args: ['-isystem', nanobind_root / 'include', '-DNB_DOMAIN=tutti', '-fno-strict-aliasing'])
nanobind = static_library('nanobind', nanobind_root / 'src' / 'nb_combined.cpp', dependencies: nanobind_headers,
                          cpp_args: ['-isystem', nanobind_root / 'ext' / 'robin_map' / 'include', '-DNDEBUG', '-w'],
                          gnu_symbol_visibility: 'hidden', pic: true)

extension_exports = meson.current_source_dir() / 'src' / 'exports.map'
python.extension_module('_core', 'src/array.cpp', 'src/call.cpp', 'src/comm.cpp', 'src/errors.cpp', 'src/library.cpp',
                        'src/memory.cpp', 'src/request.cpp', 'src/waiting.cpp',
                        dependencies: [nanobind_headers, tutti_dep, fmt, plugin_runtime], link_with: nanobind,
                        link_args: '-Wl,--version-script=' + extension_exports, link_depends: extension_exports,
                        subdir: 'tutti', install: true, install_rpath: '$ORIGIN' / libdir)

install_subdir('tutti', install_dir: python.get_install_dir(), exclude_directories: ['__pycache__', 'torch/__pycache__'])
python.install_sources('_tutti_torch.py')

# What -ltutti finds: a linker script, in place of the symbolic link that a wheel cannot hold.
configure_file(output: 'libtutti.so', capture: true, command: ['echo', 'INPUT(libtutti.so.0)'], install_dir: lib_install_dir)
