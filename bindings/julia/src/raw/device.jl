# Written by bindings/generate.py from <tutti/device.h>. Do not edit.

const TUTTI_MAX_MAILBOX_LANES = Int32(1024)
const TUTTI_MAX_MAILBOX_PACKETS = Int32(32768)


Base.@kwdef struct tutti_symmetric_t
    base::Ptr{Cvoid} = 0
    stride::UInt64 = 0
    multicast::Ptr{Cvoid} = 0
    bytes::UInt64 = 0
end

Base.@kwdef struct tutti_mailbox_t
    base::Ptr{Cvoid} = 0
    states::Ptr{Cvoid} = 0
    lanes::UInt32 = 0
    packets::UInt32 = 0
    stride::UInt32 = 0
    ring_bits::UInt32 = 0
end

Base.@kwdef struct tutti_peer_buffer_t
    base::Ptr{Cvoid} = 0
    stride::UInt64 = 0
    offset::UInt64 = 0
    addresses::Ptr{UInt64} = 0
    part_bytes::UInt64 = 0
end

Base.@kwdef struct tutti_device_call_t
    watch::Ptr{Cvoid} = 0
    counter::Ptr{Cvoid} = 0
    id::UInt64 = 0
    bytes::UInt64 = 0
    signature::UInt32 = 0
    calls::UInt32 = 0
    rank::Int32 = 0
    rank_count::Int32 = 0
    flags::UInt64 = 0
end

tutti_comm_symmetric(comm, key, bytes, memory) =
    @ccall gc_safe=true library.tutti_comm_symmetric(comm::Ptr{tutti_comm_t}, key::UInt32, bytes::Csize_t, memory::Ptr{tutti_symmetric_t})::tutti_status_t
tutti_comm_mailbox(comm, key, lanes, packets, mailbox) =
    @ccall gc_safe=true library.tutti_comm_mailbox(comm::Ptr{tutti_comm_t}, key::UInt32, lanes::UInt32, packets::UInt32, mailbox::Ptr{tutti_mailbox_t})::tutti_status_t
tutti_comm_device_call(comm, name, call) =
    @ccall gc_safe=true library.tutti_comm_device_call(comm::Ptr{tutti_comm_t}, name::Ptr{Cchar}, call::Ptr{tutti_device_call_t})::tutti_status_t
