# A sanitized library cannot be loaded into programs that were built without the sanitizer.
if get_option('b_sanitize') == 'none'
  test('languages', find_program('run'), args: meson.global_build_root(), suite: 'package', timeout: 900)
endif
