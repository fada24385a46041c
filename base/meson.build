library_sources += files('error.cpp', 'failure.cpp', 'log.cpp', 'settings.cpp', 'text.cpp', 'thread.cpp')
