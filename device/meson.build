library_sources += files('driver.cpp', 'gpu.cpp')

install_subdir('kit', install_dir: include_install_dir / 'tutti')
install_data('device.cuh', 'multicast.cuh', install_dir: include_install_dir / 'tutti', install_tag: 'devel')

# Modules and examples name those by their installed paths, such as <tutti/kit/...>.
installed_paths = meson.current_build_dir() / 'installed'
run_command('mkdir', '-p', installed_paths / 'tutti', check: true)
run_command('ln', '-sf', '-t', installed_paths / 'tutti', meson.current_source_dir() / 'kit',
            meson.current_source_dir() / 'device.cuh', meson.current_source_dir() / 'multicast.cuh', check: true)
kit_dep = declare_dependency(compile_args: '-I' + installed_paths, include_directories: abi_include)

# Sources that were written against release 0.1 may include these where they were then.
foreach header : ['abi/layout.hpp', 'abi/queue.hpp', 'detail/general_scheduler.cuh', 'detail/lane.hpp', 'detail/notes.hpp',
                  'detail/ordering.hpp', 'detail/rounds.cuh', 'detail/workspace.cuh', 'detail/static_scheduler.cuh']
  configure_file(output: header.split('/')[1].replace('static', 'duty'), capture: true,
                 command: ['echo', '#include "@0@"'.format(header)], install_dir: include_install_dir / 'tutti/kit')
endforeach
configure_file(output: 'sprint.cuh', capture: true, command: ['echo', '#include "block.cuh"'],
               install_dir: include_install_dir / 'tutti/kit')

if nvcc.found()
  # For a custom_target with a depfile, since Meson tracks no headers of .cu sources.
  nvcc_command = [nvcc, '-std=c++20', '--fmad=false', '-Xfatbin=-compress-all', '-I' + meson.project_source_root(),
                  '-I' + meson.project_source_root() / 'abi', '-I' + installed_paths, '-MD', '-MF', '@DEPFILE@',
                  '-o', '@OUTPUT@', '@INPUT@']
  known_architectures = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
  gencode_flags = []
  ptx_architecture = ''
  foreach architecture : get_option('gpu_architectures')
    capability = architecture.strip('af')
    if 'sm_' + capability not in known_architectures
      warning('This nvcc cannot build for compute capability @0@, so it is left out.'.format(architecture),
              'Such GPUs will at best compile PTX at load, which is slow. Blackwell needs CUDA 12.8.')
      continue
    endif
    gencode_flags += '-gencode=arch=compute_@0@,code=sm_@0@'.format(architecture)
    # PTX serves only GPUs with a higher number, and 110 lies between the Blackwells of data centres and workstations.
    if ptx_architecture == '' or capability.to_int() <= 100
      ptx_architecture = architecture
    endif
  endforeach
  if ptx_architecture == ''
    error('This nvcc can build for none of gpu_architectures; choose from those of "nvcc --list-gpu-code"')
  endif
  gencode_flags += '-gencode=arch=compute_@0@,code=compute_@0@'.format(ptx_architecture)
  nvcc_command += gencode_flags
  if get_option('werror')
    nvcc_command += '-Werror=all-warnings'
  endif
  fatbin_command = nvcc_command + '-fatbin'
  # For examples and benchmarks that launch through the CUDA runtime.
  object_command = nvcc_command + ['-c', '-O2', '-Xcompiler=-fPIC']
  toolkit = import('fs').parent(import('fs').parent(nvcc.full_path()))
  cuda_runtime = [cpp.find_library('cudart_static', dirs: [toolkit / 'lib64', toolkit / 'lib']), threads, dl]
  # For NVTX, which is headers only.
  library_dependencies += declare_dependency(compile_args: ['-idirafter', toolkit / 'include'])
  # Turns a fatbin into a C array; append the array's name.
  bin2c = find_program(import('fs').parent(nvcc.full_path()) / 'bin2c', 'bin2c')
  embed_command = [bin2c, '@INPUT@', '--const', '--type', 'longlong', '--name']
  kernel_images = {}
  foreach name : ['generic', 'bulk', 'flagged', 'zero_copy', 'transfers']
    fatbin = custom_target(input: 'kernels' / name + '.cu', output: name + '.fatbin', depfile: name + '.d',
                           command: fatbin_command)
    kernel_images += {name: custom_target(input: fatbin, output: name + '_image.c', capture: true,
                                          command: embed_command + ['tutti_' + name + '_image'])}
  endforeach
  library_sources += [kernel_images['generic'], kernel_images['transfers']]
endif
