subdir('plan')
library_sources += files('geometry.cpp')
