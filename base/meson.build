library_sources += files('error.cpp', 'failure.cpp')
