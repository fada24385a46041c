doctest_args = ['-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS']
doctest_main = static_library('doctest_main', 'main.cpp', cpp_args: doctest_args, include_directories: source_root,
                              dependencies: [doctest, threads])
doctest_main_dep = declare_dependency(link_with: doctest_main, compile_args: doctest_args,
                                      include_directories: source_root, dependencies: [doctest, threads])
