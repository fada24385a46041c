subdir('select')
library_sources += files('agreement.cpp', 'call.cpp', 'communicator.cpp', 'dispatcher.cpp', 'group.cpp',
                         'growth.cpp',
                         'membership.cpp', 'peer_budget.cpp', 'report.cpp', 'services.cpp', 'shrink.cpp')
