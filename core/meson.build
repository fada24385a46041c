subdir('select')
library_sources += files('peer_budget.cpp')
