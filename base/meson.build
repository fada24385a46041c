library_sources += files('error.cpp', 'failure.cpp', 'log.cpp', 'settings.cpp', 'spelling.cpp', 'text.cpp', 'thread.cpp')
