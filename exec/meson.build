subdir('plan')
library_sources += files('detours.cpp', 'duties.cpp', 'geometry.cpp', 'leftovers.cpp')
library_sources += files('block_budget.cpp', 'kernel_timer.cpp', 'side_streams.cpp')
library_sources += files('batch.cpp', 'call_log.cpp', 'engine.cpp', 'gpu_launcher.cpp', 'gpu_pools.cpp', 'gpu_staging.cpp',
                         'home_memory.cpp', 'host_worker.cpp', 'jobs.cpp', 'kernel_image.cpp', 'meeting.cpp', 'ports.cpp',
                         'profiler_range.cpp', 'program.cpp', 'runner.cpp', 'staging.cpp', 'stream_order.cpp', 'watchdog.cpp')

# The folds are the one place where the compiler's full vectoriser pays.
host_fold = static_library('tutti_host_fold', 'host_fold.cpp', dependencies: internal, pic: true,
                           cpp_args: ['-fno-trapping-math'] + cpp.get_supported_arguments('-fvect-cost-model=dynamic'),
                           override_options: ['optimization=2'], gnu_symbol_visibility: 'inlineshidden')
