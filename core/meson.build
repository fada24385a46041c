subdir('select')
library_sources += files('peer_budget.cpp')
library_sources += files('agreement.cpp', 'call.cpp', 'communicator.cpp', 'dispatcher.cpp', 'join_watch.cpp',
                         'offspring.cpp', 'report.cpp', 'shrink.cpp')
