library_sources += files('gpu_payloads.cpp', 'proxy.cpp', 'queue_mirror.cpp', 'relay.cpp')
# UCX is loaded at run time, so only its headers are needed here.
have_ucx = cpp.has_header('ucp/api/ucp.h')
library_sources += have_ucx ? files('ucx_context.cpp', 'ucx_courier.cpp', 'ucx_library.cpp') : files('no_ucx.cpp')
