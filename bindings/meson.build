subdir('c')
subdir('nccl')
if is_wheel
  subdir('python')
endif
