doctest_args = ['-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS', '-DTEST_SANITIZED=@0@'.format(get_option('b_sanitize') != 'none')]
doctest_main = static_library('doctest_main', 'main.cpp', cpp_args: doctest_args, include_directories: source_root,
                              dependencies: [doctest, threads])
doctest_main_dep = declare_dependency(link_with: doctest_main, compile_args: doctest_args,
                                      include_directories: source_root, dependencies: [doctest, threads])

# Runs ranks against the public API, in the world that the environment names; see world.hpp.
harness = static_library('harness', 'buffer.cpp', 'call.cpp', 'checker.cpp', 'comm.cpp', 'cuda.cpp', 'exchange.cpp',
                         'expect.cpp', 'image.cpp', 'inputs.cpp', 'reference.cpp', 'trial.cpp', 'leaks.cpp', 'workers.cpp',
                         'world.cpp', cpp_args: doctest_args, dependencies: [doctest, internal])
harness_dep = declare_dependency(link_with: harness, dependencies: [doctest_main_dep, internal, tutti_dep])

# Machines and modules that exist only as descriptions, for tests that run no ranks.
models = static_library('models', 'described_machine.cpp', 'scripted_module.cpp',
                        dependencies: [tutti_dep, doctest_main_dep, fmt])
models_dep = declare_dependency(link_with: models, dependencies: [tutti_dep, doctest_main_dep, fmt])

# The bodies of tests only call the harness, and compile far sooner this way.
suite_options = ['optimization=0']
