test_struct_sizes = executable('test_struct_sizes', 'offsets.cpp', 'struct_sizes.cpp', include_directories: source_root,
                               dependencies: [tutti_dep, doctest_main_dep], override_options: ['optimization=0'])
test('struct sizes', test_struct_sizes, depends: bundled_modules)

if get_option('b_sanitize') == 'none'
  test('layers', find_program('layers.sh'), suite: 'package')
  test('abi', find_program('abi.sh'), args: libtutti, suite: 'package', timeout: 120)
  test('runtime', find_program('runtime.sh'), args: [tutti_command, libtutti, libnccl, bundled_modules], suite: 'package')
  test('install', find_program('install.sh'), args: meson.global_build_root(), suite: 'package', timeout: 180)
  test('release-0.1', find_program('release-0.1.sh'), depends: [test_examples, bundled_modules, tutti_command], suite: 'package',
       args: [meson.project_build_root(), nvcc.found() ? nvcc.full_path() : ''], timeout: 300)
  test('dist', find_program('dist.sh'), suite: 'package', timeout: 1200)
endif
