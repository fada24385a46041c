# Profilers wrap an NCCL function and reach the real one by its name with a leading "p".
nccl_link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'libnccl.map', '-Wl,-z,nodelete',
                  '-Wl,-Bsymbolic-functions']
foreach name : [
  'AllGather', 'AllReduce', 'AlltoAll', 'Bcast', 'Broadcast', 'CommAbort', 'CommCount', 'CommCuDevice',
  'CommDeregister', 'CommDestroy', 'CommFinalize', 'CommGetAsyncError', 'CommInitAll', 'CommInitRank',
  'CommInitRankConfig', 'CommInitRankScalable', 'CommRegister', 'CommRevoke', 'CommShrink', 'CommSplit', 'CommUserRank',
  'CommWindowDeregister', 'CommWindowRegister', 'DevCommCreate', 'DevCommDestroy', 'Gather', 'GetErrorString',
  'GetLastError', 'GetUniqueId', 'GetVersion', 'GinBarrierCreateRequirement', 'GroupEnd', 'GroupSimulateEnd',
  'GroupStart', 'LLA2ACalcSlots', 'LLA2ACreateRequirement', 'LsaBarrierCreateRequirement', 'MemAlloc', 'MemFree',
  'Recv', 'RedOpCreatePreMulSum', 'RedOpDestroy', 'Reduce', 'ReduceScatter', 'ResetDebugInit', 'Scatter', 'Send',
  'TeamLsa', 'TeamRail', 'TeamRankToLsa', 'TeamRankToWorld', 'TeamWorld',
]
  nccl_link_args += '-Wl,--defsym=pnccl@0@=nccl@0@'.format(name)
endforeach

# In a folder of its own, so that installing Tutti never hides the real NCCL.
libnccl = shared_library('nccl', 'collectives.cpp', 'comm.cpp', 'creation.cpp', 'device_api.cpp', 'errors.cpp',
                         'group.cpp', 'home.cpp', 'lifecycle.cpp', 'memory.cpp', 'settings.cpp',
                         dependencies: [internal, tutti_dep, private_runtime], gnu_symbol_visibility: 'inlineshidden',
                         link_args: nccl_link_args, link_depends: 'libnccl.map', soversion: '2', install: true,
                         install_dir: get_option('libdir') / 'tutti' / 'nccl', install_rpath: '$ORIGIN/../..')
