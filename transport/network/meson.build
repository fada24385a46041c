library_sources += files('exit_hook.cpp', 'gpu_payloads.cpp', 'proxy.cpp', 'queue_mirror.cpp', 'protocol.cpp',
                         'ucx_reports.cpp')
# UCX is loaded at run time, so only its headers are needed here.
have_ucx = cpp.has_header('ucp/api/ucp.h')
if have_ucx
  library_sources += files('imports.cpp', 'ucx_context.cpp', 'ucx_backend.cpp', 'ucx_library.cpp', 'ucx_sockets.cpp')
else
  library_sources += files('no_ucx.cpp')
endif
