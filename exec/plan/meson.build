library_sources += files('builder.cpp', 'job.cpp', 'races.cpp', 'results.cpp', 'schedule.cpp', 'verifier.cpp')
