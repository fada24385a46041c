api_sources += files('describe_api.cpp', 'model_api.cpp', 'registry_api.cpp')
