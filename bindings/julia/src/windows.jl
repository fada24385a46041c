"""
    allocate(f, T, length; home=:host)

Calls `f` with memory that can become a window, and frees it afterwards. It is a `Vector{T}` on the host, and a
[`DevicePointer`](@ref) if `home` is a GPU's ordinal. It must not be used once `f` has returned.
"""
function allocate(f, ::Type{T}, length::Integer; home::Union{Symbol,Integer}=:host) where {T}
    dtype(T)
    data = Ref(C_NULL)
    check(Raw.tutti_mem_alloc(raw_home(home)..., Base.checked_mul(Int(length), sizeof(T)), data))
    try
        return f(home === :host ? unsafe_wrap(Array, Ptr{T}(data[]), length) : DevicePointer{T}(data[], length))
    finally
        Raw.tutti_mem_free(data[])
    end
end

"""
    Window([f], comm, memory)

Collective: lets peers read and write `memory`, which is from [`allocate`](@ref), during calls that name the window
with `windows=(send, recv)`. With `f`, it is closed once `f(window)` returns. Registration blocks its thread.
"""
mutable struct Window
    handle::Ptr{Raw.tutti_window_t}
    const comm::Comm
end

function Window(comm::Comm, memory::Buffer)
    span, made = Span(memory), Ref(Ptr{Raw.tutti_window_t}(0))
    @lock comm.calls check(Raw.tutti_window_register(comm, span.data, bytes(span), made))
    return Window(made[], comm)
end

Window(f::Function, comm::Comm, memory::Buffer) = closing(f, Window(comm, memory))

function Base.close(window::Window)
    @lock window.comm.calls begin
        handle, window.handle = window.handle, C_NULL
        # A communicator takes its windows with it.
        window.comm.handle == C_NULL || check(Raw.tutti_window_deregister(handle))
    end
    return nothing
end
