api_sources = files('calls.cpp', 'communicators.cpp', 'guard.cpp', 'library.cpp', 'requests.cpp')
subdir('inspect')

# A wheel holds no symbolic links, so there the file itself bears the soname.
libtutti = shared_library('tutti', api_sources, link_whole: layers,
                          dependencies: [library_dependencies, private_runtime],
                          link_args: ['-Wl,--version-script=' + symbol_versions, '-Wl,-z,nodelete'],
                          link_depends: symbol_versions, gnu_symbol_visibility: 'inlineshidden',
                          soversion: '0', install: true, install_dir: lib_install_dir,
                          kwargs: is_wheel ? {} : {'version': meson.project_version()})
tutti_dep = declare_dependency(link_with: libtutti, include_directories: abi_include)
meson.override_dependency('tutti', tutti_dep)
