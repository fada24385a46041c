test_late_load = executable('test_late_load', 'late_load.cpp', dependencies: [doctest_main_dep, internal],
                            override_options: suite_options)
test('late load', test_late_load, depends: [libtutti, bundled_modules])
test('late load on a fake GPU', test_late_load, depends: fake_gpu_needs + libtutti, env: on_fake_gpu)
if nvcc.found()
  test('driver constants', find_program('driver-constants'), args: nvcc.full_path(), suite: 'package')
endif
