subdir('control')
subdir('topology')
subdir('memory')
subdir('network')
