"""
Collective communication among GPUs and CPU processes.

```julia
Comm() do comm
    allreduce!(comm, values, +; algorithm="ring")
end
```

Ranks and offsets count from 0, as they do in the other languages that may share a communicator.
"""
module Tutti

using Libdl: dlopen

export Comm, DevicePointer, TuttiError
export allreduce!, reduce!, reducescatter!, reducescatterv!, allgather!, allgatherv!, bcast!, gather!, scatter!
export alltoall!, alltoallv!, alltoallv_dynamic!, barrier, collective!, send, recv!

"The C API as it is. The headers document it. Its calls never hold up the garbage collector."
module Raw
const library = "libtutti.so.0"
include("raw/tutti.jl")
include("raw/device.jl")
include("raw/module.jl")
end

include("errors.jl")
include("buffers.jl")
include("comm.jl")
include("windows.jl")
include("registrations.jl")
include("requests.jl")
include("collectives.jl")
include("membership.jl")

"The loaded library's version."
function version()
    code = Raw.tutti_version()
    return VersionNumber(code ÷ 10000, code ÷ 100 % 100, code % 100)
end

function __init__()
    isnothing(dlopen(Raw.library; throw_error=false)) || return
    # Once it is loaded by path, the loader knows it by name too.
    query = `pkg-config --variable=libdir tutti`
    isnothing(Sys.which("pkg-config")) || !success(query) || return dlopen(joinpath(readchomp(query), Raw.library))
    error("cannot load $(Raw.library); add its folder to LD_LIBRARY_PATH, or that of tutti.pc to PKG_CONFIG_PATH")
end

end
