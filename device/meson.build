library_sources += files('driver.cpp', 'gpu.cpp')
