sanitized = {'SANITIZED': get_option('b_sanitize') == 'none' ? '' : '1'}
if get_option('b_sanitize') != 'none'
  # UCX would patch the code of mmap and brk, which are the sanitizer's own, and crash.
  add_test_setup('sanitized', is_default: true, env: {'UCX_MEM_EVENTS': 'no'})
endif

subdir('support')
subdir('fake_driver')
subdir('base')
subdir('control')
subdir('memory')
subdir('select')
subdir('modules')
subdir('collectives')
subdir('devices')
subdir('network')
subdir('failures')
subdir('tools')
subdir('nccl')
subdir('languages')
subdir('fuzz')
subdir('package')
