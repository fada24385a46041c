library_sources += files('bidder.cpp', 'cost_model.cpp', 'model.cpp', 'module.cpp', 'registry.cpp', 'tuning.cpp')
