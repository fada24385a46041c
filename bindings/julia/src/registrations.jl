"""
    Registration([f], comm, buffer)

Lets peers read and write `buffer` in place. It may be from any allocator, or part of an allocation; what cannot be
shared is accepted, and calls stage it. It needs no other rank, and calls do not name it. `comm` keeps `buffer` alive
until the registration is closed; do not resize it meanwhile. With `f`, it is closed once `f(registration)` returns.
"""
mutable struct Registration
    handle::Ptr{Raw.tutti_registration_t}
    const comm::Comm
end

function Registration(comm::Comm, buffer::Buffer)
    span, made = Span(buffer), Ref(Ptr{Raw.tutti_registration_t}(0))
    @lock comm.calls begin
        GC.@preserve buffer check(Raw.tutti_buffer_register(comm, span.data, bytes(span), made))
        comm.registered[made[]] = span
    end
    return Registration(made[], comm)
end

Registration(f::Function, comm::Comm, buffer::Buffer) = closing(f, Registration(comm, buffer))

"Waits for this rank's calls on the buffer, which blocks its thread. Peers then touch the buffer no more."
function Base.close(registration::Registration)
    comm = registration.comm
    @lock comm.calls begin
        handle, registration.handle = registration.handle, C_NULL
        # A communicator takes its registrations with it.
        comm.handle == C_NULL || check(Raw.tutti_buffer_deregister(handle))
        delete!(comm.registered, handle)
    end
    return nothing
end
