subdir('select')
