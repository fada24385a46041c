wrapped = ['_Znwm', '_Znam', '_ZnwmSt11align_val_t', 'aligned_alloc',
           '_ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE', 'mmap64', 'open64',
           'fcntl64', 'memfd_create', 'ftruncate64', 'fallocate64', 'getrandom', 'getifaddrs', 'eventfd', 'epoll_create1',
           'epoll_ctl', 'socket', 'bind', 'listen', 'connect', 'accept4', 'sendmsg', 'recvmsg', 'recv']
wrap_args = []
foreach symbol : wrapped
  wrap_args += '-Wl,--wrap=' + symbol
endforeach

test_injection = executable('test_injection', 'faults.cpp', 'lifecycle.cpp', 'sweep.cpp',
                            objects: libtutti.extract_all_objects(recursive: false), link_args: wrap_args,
                            dependencies: [doctest_main_dep, layers_dep])

test('injection', test_injection, depends: fake_gpu_needs, timeout: 600, suite: 'threadless',
     env: ['TUTTI_CUDA_DRIVER=' + fake_driver.full_path(), 'FAKE_MPS=1', 'FAKE_IPC=1'])
