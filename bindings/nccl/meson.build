# Profilers wrap an NCCL function and reach the real one by its name with a leading "p".
nccl_link_args = ['-Wl,--version-script=' + meson.current_source_dir() / 'libnccl.map', '-Wl,-z,nodelete',
                  '-Wl,-Bsymbolic-functions']
foreach name : [
  'AllGather', 'AllGatherConfig', 'AllReduce', 'AllReduceConfig', 'AlltoAll', 'AlltoAllConfig', 'Bcast', 'Broadcast',
  'BroadcastConfig', 'CommAbort', 'CommCount', 'CommCuDevice', 'CommDeregister', 'CommDestroy', 'CommFinalize',
  'CommGetAsyncError', 'CommGetUniqueId', 'CommGrow', 'CommInitAll', 'CommInitRank', 'CommInitRankConfig',
  'CommInitRankScalable', 'CommMemStats', 'CommQueryProperties', 'CommRegister', 'CommResume', 'CommRevoke',
  'CommShrink', 'CommSplit', 'CommSuspend', 'CommUserRank', 'CommWindowDeregister', 'CommWindowRegister',
  'DevCommCreate', 'DevCommDestroy', 'Gather', 'GatherConfig', 'GetCftDeviceLeInfo', 'GetErrorString', 'GetLastError',
  'GetLsaDevicePointer', 'GetLsaMultimemDevicePointer', 'GetMultimemDeviceLeInfo', 'GetMultimemDevicePointer',
  'GetPeerDeviceLeInfo', 'GetPeerDevicePointer', 'GetUniqueId', 'GetVersion', 'GinBarrierCreateRequirement',
  'GinInboxA2ACreateRequirement', 'GinOutboxCreateRequirement', 'GroupEnd', 'GroupSimulateEnd', 'GroupStart',
  'LLA2ACalcSlots', 'LLA2ACreateRequirement', 'LsaBarrierCreateRequirement', 'MemAlloc', 'MemFree', 'ParamBind',
  'ParamDumpAll', 'ParamGet', 'ParamGetAllParameterKeys', 'ParamGetI16', 'ParamGetI32', 'ParamGetI64', 'ParamGetI8',
  'ParamGetParameter', 'ParamGetStr', 'ParamGetU16', 'ParamGetU32', 'ParamGetU64', 'ParamGetU8', 'PutSignal', 'Recv',
  'RedOpCreatePreMulSum', 'RedOpDestroy', 'Reduce', 'ReduceConfig', 'ReduceScatter', 'ReduceScatterConfig',
  'ResetDebugInit', 'Scatter', 'ScatterConfig', 'Send', 'SetEncryption', 'Signal', 'TeamCft', 'TeamCftMultimem',
  'TeamLsa', 'TeamRail', 'TeamRankToLsa', 'TeamRankToWorld', 'TeamWorld', 'WaitSignal', 'WinGetUserPtr',
]
  nccl_link_args += '-Wl,--defsym=pnccl@0@=nccl@0@'.format(name)
endforeach

# In a folder of its own, so that installing Tutti never hides the real NCCL.
libnccl = shared_library('nccl', 'collectives.cpp', 'comm.cpp', 'creation.cpp', 'device_api.cpp', 'errors.cpp',
                         'group.cpp', 'growth.cpp', 'handles.cpp', 'home.cpp', 'id_exchange.cpp', 'ids.cpp',
                         'joining.cpp', 'lifecycle.cpp', 'memory.cpp', 'not_offered.cpp', 'process.cpp', 'settings.cpp',
                         dependencies: [internal, tutti_dep, private_runtime], gnu_symbol_visibility: 'inlineshidden',
                         link_args: nccl_link_args, link_depends: 'libnccl.map', soversion: '2', install: true,
                         install_dir: lib_install_dir / 'tutti' / 'nccl', install_rpath: '$ORIGIN/../..')
