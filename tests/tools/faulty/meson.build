# In a folder of its own, which a test puts on TUTTI_MODULE_PATH.
faulty_sample = shared_module('sample', 'sample.c', name_prefix: '', include_directories: abi_include)
