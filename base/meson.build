library_sources += files('error.cpp', 'failure.cpp', 'log.cpp', 'process.cpp', 'settings.cpp', 'text.cpp', 'thread.cpp')
