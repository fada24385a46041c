"""
    Comm([f]; config...)
    Comm([f], id, rank, size; config...)

One rank's end of a communicator. The first form joins the job of `tutti run`, mpirun, srun or torchrun, and the second
the `size` ranks that hold `id`. With `f`, it is closed once `f(comm)` returns. Other tasks run while it waits.

The fields `rank` and `size` are public. `config` may hold:
- `home`: `:host` (the default), a GPU's ordinal, or `:auto` for the GPU of this thread's CUDA context;
- `timeout`: seconds without progress, or `Inf`;
- `max_channels`;
- `modules`: paths of shared objects, or of folders of them;
- `settings`: pairs that override environment variables, such as `"TUTTI_ALGORITHM" => "ring"`.
"""
mutable struct Comm
    handle::Ptr{Raw.tutti_comm_t}
    rank::Int
    size::Int
    const calls::ReentrantLock  # Serialises calls.
    const life::ReentrantLock   # Keeps `close` from `abort` and `status`, which must not wait for a call.
    const questions::ReentrantLock  # Keeps it from `stragglers`, for which those must not wait either.
    const registered::Dict{Ptr{Raw.tutti_registration_t},Span}  # Keeps their owners from the garbage collector.

    Comm(handle::Ptr{Raw.tutti_comm_t}) =
        finalizer(destroy, new(handle, 0, 0, ReentrantLock(), ReentrantLock(), ReentrantLock(), Dict()))
end

Base.show(io::IO, comm::Comm) = print(io, "Comm(rank ", comm.rank, " of ", comm.size, ")")

function Base.unsafe_convert(::Type{Ptr{Raw.tutti_comm_t}}, comm::Comm)
    comm.handle == C_NULL && throw(ArgumentError("the communicator is closed"))
    return comm.handle
end

function raw_home(home)
    home === :auto && return Raw.TUTTI_HOME_AUTO, 0
    home === :host && return Raw.TUTTI_HOME_HOST, 0
    home isa Integer && return Raw.TUTTI_HOME_DEVICE, Int(home)
    throw(ArgumentError("a home is :host, :auto or a GPU's ordinal, not $(repr(home))"))
end

function raw_timeout(seconds)
    isnothing(seconds) && return 0
    seconds > 0 || throw(ArgumentError("the timeout must be positive, not $seconds"))
    return isinf(seconds) ? Int(Raw.TUTTI_NO_TIMEOUT) : ceil(Int, 1000 * seconds)
end

function with_config(call, flags; home=:auto, timeout=nothing, max_channels=0, modules=(), settings=())
    roots, registry = Any[], Ref(Ptr{Raw.tutti_registry_t}(0))
    params = raw_params(settings, roots)
    kind, device = raw_home(home)
    try
        isempty(modules) || check(Raw.tutti_registry_create(0, registry))
        foreach(path -> check(Raw.tutti_registry_add_path(registry[], raw_text(String(path), roots))), modules)
        config = Raw.tutti_comm_config_t(;
            flags, home=kind, device, timeout_ms=raw_timeout(timeout), max_channels, registry=registry[],
            settings=pointer(params), setting_count=length(params),
        )
        GC.@preserve roots begin
            status = call(Ref(config))
            status == Raw.TUTTI_IN_PROGRESS || check(status)
        end
    finally
        Raw.tutti_registry_destroy(registry[])
    end
end

"Opens a meeting point in this process and gives its 128 bytes. They hold a secret: send them only to the job's ranks."
function unique_id(; config...)
    id = Vector{UInt8}(undef, sizeof(Raw.tutti_id_t))
    GC.@preserve id with_config(raw -> Raw.tutti_id_create_with(raw, pointer(id)), 0; config...)
    return id
end

function create(call, flags; config...)
    made = Ref(Ptr{Raw.tutti_comm_t}(0))
    with_config(raw -> call(raw, made), flags; config...)
    made[] == C_NULL && return nothing
    comm = Comm(made[])
    try
        while Raw.tutti_comm_status(comm, C_NULL, 0) == Raw.TUTTI_IN_PROGRESS
            sleep(0.001)
        end
        failure = status(comm)
        isnothing(failure) || throw(failure)
        facts = info(comm)
        comm.rank, comm.size = facts.rank, facts.size
    catch
        abort(comm)
        close(comm)
        rethrow()
    end
    return comm
end

Comm(; home=:host, config...) = create(Raw.tutti_comm_create_from_env, Raw.TUTTI_NONBLOCKING; home, config...)

function Comm(id::Vector{UInt8}, rank::Integer, size::Integer; home=:host, config...)
    require_length("the id", Span(id), sizeof(Raw.tutti_id_t))
    return GC.@preserve id create(Raw.TUTTI_NONBLOCKING; home, config...) do raw, made
        Raw.tutti_comm_create(pointer(id), rank, size, raw, made)
    end
end

Comm(f::Function, arguments...; config...) = closing(f, Comm(arguments...; config...))

function closing(f, resource)
    try
        return f(resource)
    finally
        close(resource)
    end
end

"""
    split(comm, color; key=0, config...)

Collective: ranks with one `color` form a new communicator, ordered by `key` and then by rank. A `color` of `nothing`
gives `nothing`. It blocks its thread.
"""
function Base.split(comm::Comm, color::Union{Integer,Nothing}; key=0, config...)
    return @lock comm.calls create(0; config...) do raw, made
        Raw.tutti_comm_split(comm, something(color, Raw.TUTTI_NO_COLOR), key, raw, made)
    end
end

"Makes a communicator of all ranks but `lost`. Every survivor calls it with the same list. It blocks its thread."
function shrink(comm::Comm, lost; config...)
    return @lock comm.calls create(0; config...) do raw, made
        Raw.tutti_comm_shrink(comm, collect(Int32, lost), length(lost), raw, made)
    end
end

function destroy(comm::Comm)
    handle, comm.handle = comm.handle, C_NULL
    return Raw.tutti_comm_destroy(handle)
end

"Frees the communicator, its windows and registrations, and cancels its unfinished requests. It needs no other rank."
function Base.close(comm::Comm)
    @lock comm.calls @lock comm.questions @lock comm.life begin
        check(destroy(comm))
        empty!(comm.registered)
    end
    return nothing
end

"Waits for every call that this rank has started, on any stream. It blocks its thread."
Base.flush(comm::Comm) = @lock comm.calls check(Raw.tutti_comm_flush(comm))

"Fails the communicator on every rank, which ends its waits and kernels."
abort(comm::Comm) = @lock comm.life comm.handle == C_NULL ? nothing : check(Raw.tutti_comm_abort(comm))

"The communicator's first failure as a `TuttiError`, or `nothing`."
function status(comm::Comm)
    text = zeros(Cchar, 2048)
    code = @lock comm.life Raw.tutti_comm_status(comm, text, length(text))
    return code == Raw.TUTTI_OK ? nothing : TuttiError(code, GC.@preserve text unsafe_string(pointer(text)))
end

"Memory use, traffic and other facts, as a `Raw.tutti_comm_info_t`."
function info(comm::Comm)
    facts = Ref(Raw.tutti_comm_info_t())
    @lock comm.calls check(Raw.tutti_comm_info(comm, facts))
    return facts[]
end

"How this rank's latest collective was run: `(; algorithm, kernel, channels)`."
function lastcall(comm::Comm)
    call = Ref(Raw.tutti_call_info_t())
    @lock comm.calls check(Raw.tutti_comm_last_call(comm, call))
    text(letters) = (held = Ref(letters); GC.@preserve held unsafe_string(Ptr{UInt8}(pointer_from_objref(held))))
    return (; algorithm=text(call[].algorithm), kernel=text(call[].kernel), channels=Int(call[].channels))
end

"The ranks that this one knows to be dead or unreachable."
function lostranks(comm::Comm)
    lost, count = zeros(Int32, comm.size), Ref{Int32}(0)
    @lock comm.calls check(Raw.tutti_comm_lost_ranks(comm, lost, comm.size, count))
    return Int.(lost[1:count[]])
end
