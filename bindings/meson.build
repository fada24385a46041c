subdir('c')
subdir('nccl')
