# The loader takes the first library of a name for the whole process. If Tutti needed the system's libstdc++, libgcc_s or
# libfmt, a program that brings newer ones would fail to load whenever Tutti came first, as it does under LD_PRELOAD.
# So each library and module holds a private copy of what it uses, which its version script hides.

fmt_headers = dependency('fmt').partial_dependency(compile_args: true, includes: true)
# Clang would emit only one of the two forms of an inline destructor, and other files call the other.
fmt_arguments = cpp.get_id() == 'clang' ? ['-Xclang', '-mno-constructor-aliases'] : []
fmt = declare_dependency(dependencies: fmt_headers,
                         link_with: static_library('tutti_fmt', 'fmt.cpp', dependencies: fmt_headers,
                                                   cpp_args: fmt_arguments, pic: true))

# The first is for a plug-in, whose host provides some of its symbols.
plugin_runtime = declare_dependency()
private_runtime = declare_dependency()
static_runtime_args = ['-static-libstdc++', '-static-libgcc']
if get_option('b_sanitize') != 'none'
  message('A sanitized build shares the C++ runtime, since the sanitizer intercepts it')
elif not cpp.links('#include <string>\nint main(int n, char**) { return std::stoi(std::to_string(n)); }',
                   args: static_runtime_args, name: 'a static C++ runtime')
  warning('libstdc++.a is missing, so Tutti will load the system\'s C++ runtime; install libstdc++-static')
else
  # Unloading would leak the runtime's reserve for exceptions, hence `nodelete`.
  plugin_runtime = declare_dependency(
    link_whole: static_library('tutti_runtime', 'allocation.cpp', 'unwinder.cpp', pic: true), dependencies: dl,
    link_args: static_runtime_args + ['-Wl,--gc-sections', '-Wl,-z,nodelete'])
  private_runtime = declare_dependency(dependencies: plugin_runtime, link_args: '-Wl,-z,defs')
endif
