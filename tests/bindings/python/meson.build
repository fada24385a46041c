# It builds a library of its own, which no sanitizer's build would change.
if get_option('b_sanitize') == 'none'
  test('python', find_program('run'), args: meson.global_build_root(), depends: fake_driver, suite: 'package',
       timeout: 1500, priority: 1)
endif
