# Written by bindings/generate.py from <tutti/module.h>. Do not edit.

const TUTTI_MODULE_ABI = Int32(1)
const TUTTI_KERNEL_ABI = Int32(2)
const TUTTI_LINK_CLASS_SLOTS = Int32(16)
const TUTTI_ARGUMENT_BYTES = Int32(32)
const TUTTI_MAX_TAGS = Int32(256)
const TUTTI_MAX_SCRATCH_SLOTS = Int32(16)
const TUTTI_MAX_BATCH_CALLS = Int32(256)
const TUTTI_MAX_VALUE_BYTES = Int32(768)
const TUTTI_MAX_HOST_RUN_RANKS = Int32(64)
const TUTTI_ANY = Int32(-1)
const TUTTI_NO_OP = Int32(-2)
const TUTTI_LINK_SHARED_MEMORY = Int32(0)
const TUTTI_LINK_SAME_GPU = Int32(1)
const TUTTI_LINK_NVLINK = Int32(2)
const TUTTI_LINK_PCIE = Int32(3)
const TUTTI_LINK_THROUGH_HOST = Int32(4)
const TUTTI_LINK_TIME_SLICED = Int32(5)
const TUTTI_LINK_RDMA = Int32(6)
const TUTTI_LINK_TCP = Int32(7)
const TUTTI_MULTICAST_OFF = Int32(0)
const TUTTI_MULTICAST_UNAVAILABLE = Int32(1)
const TUTTI_MULTICAST_EMULATED = Int32(2)
const TUTTI_MULTICAST_ON = Int32(3)
const TUTTI_FACT_ZERO_COPY = Int32(1)
const TUTTI_FACT_REPRODUCIBLE = Int32(2)
const TUTTI_FACT_PRESCALE = Int32(4)
const TUTTI_FACT_DYNAMIC = Int32(8)
const TUTTI_WIRE_BULK = Int32(0)
const TUTTI_WIRE_FLAGGED = Int32(1)
const TUTTI_WIRE_PULL = Int32(2)
const TUTTI_WIRE_PUSH = Int32(3)
const TUTTI_OPERAND_INPUT = Int32(0)
const TUTTI_OPERAND_OUTPUT = Int32(1)
const TUTTI_OPERAND_SCRATCH = Int32(2)
const TUTTI_OPERAND_LINK = Int32(3)
const TUTTI_VARIANT_LOSSY = Int32(1)
const TUTTI_VARIANT_REPRODUCIBLE = Int32(2)
const TUTTI_VARIANT_OWN_STEPS = Int32(4)
const TUTTI_VARIANT_OWN_LAUNCH = Int32(8)
const TUTTI_VARIANT_COMPOSITE = Int32(16)
const TUTTI_VARIANT_PEER_SEND = Int32(32)
const TUTTI_VARIANT_PEER_RECV = Int32(64)
const TUTTI_VARIANT_NARROWS = Int32(128)
const TUTTI_VARIANT_BATCHES = Int32(256)
const TUTTI_VARIANT_IN_PLACE = Int32(512)
const TUTTI_VARIANT_OWN_STAGING = Int32(1024)
const TUTTI_VARIANT_PRESCALES = Int32(2048)
const TUTTI_VARIANT_MULTICAST = Int32(4096)
const TUTTI_VARIANT_ON_HOST = Int32(8192)
const TUTTI_BUFFER_READ = Int32(1)
const TUTTI_BUFFER_WRITTEN = Int32(2)
const TUTTI_BUFFER_OPTIONAL = Int32(4)
const TUTTI_BUFFER_SAME_COUNT = Int32(8)
const TUTTI_SAMPLE_TIMED = Int32(1)
const TUTTI_LAUNCH_EARLY = Int32(1)
const TUTTI_RUN_STARTS = Int32(0)
const TUTTI_RUN_GOES_ON = Int32(1)
const TUTTI_RUN_IS_CANCELLED = Int32(2)
const TUTTI_RUN_DONE = Int32(0)
const TUTTI_RUN_PROGRESSED = Int32(1)
const TUTTI_RUN_WAITS = Int32(2)
const TUTTI_RUN_OTHER_CALL = Int32(3)
const TUTTI_RUN_OTHER_SIZE = Int32(4)
const TUTTI_RUN_FAILED = Int32(5)
const TUTTI_REGISTRY_EMPTY = Int32(1)

const tutti_host_work_fn = Ptr{Cvoid}

Base.@kwdef struct tutti_topology_t
    struct_size::UInt32 = sizeof(tutti_topology_t)
    rank_count::Int32 = 0
    gpu_rank_count::Int32 = 0
    machine_count::Int32 = 0
    island_count::Int32 = 0
    inner_class::Int32 = 0
    outer_class::Int32 = 0
    # `multicast` in C.
    reserved::UInt32 = 0
    order::Ptr{Int32} = 0
    position::Ptr{Int32} = 0
    island_start::Ptr{Int32} = 0
    island_of::Ptr{Int32} = 0
    machine_of::Ptr{Int32} = 0
    link_class::Ptr{Cvoid} = 0
    context::Ptr{Cvoid} = 0
end

Base.@kwdef struct tutti_call_facts_t
    struct_size::UInt32 = sizeof(tutti_call_facts_t)
    flags::UInt32 = 0
    collective::Ptr{Cchar} = 0
    count::UInt64 = 0
    dtype::tutti_dtype_t = 0
    element_bytes::UInt32 = 0
    op::tutti_op_t = 0
    root::Int32 = 0
    params::Ptr{tutti_param_t} = 0
    param_count::UInt32 = 0
    max_blocks::UInt32 = 0
    buffers::Ptr{tutti_named_buffer_t} = 0
    buffer_count::UInt64 = 0
end

Base.@kwdef struct tutti_operand_t
    kind::UInt8 = 0
    wire::UInt8 = 0
    tag::UInt16 = 0
    index::Int32 = 0
    weight::UInt32 = 0
    # `stride` in C.
    reserved::UInt32 = 0
end

Base.@kwdef struct tutti_step_t
    struct_size::UInt32 = sizeof(tutti_step_t)
    part::UInt32 = 0
    block::Int32 = 0
    source_count::UInt32 = 0
    destination_count::UInt32 = 0
    reserved::UInt32 = 0
    sources::Ptr{tutti_operand_t} = 0
    destinations::Ptr{tutti_operand_t} = 0
    run::UInt32 = 0
    width::UInt32 = 0
end

Base.@kwdef struct tutti_plan_builder_t
    struct_size::UInt32 = sizeof(tutti_plan_builder_t)
    reserved::UInt32 = 0
    add_channel::Ptr{Cvoid} = 0
    add_step::Ptr{Cvoid} = 0
    context::Ptr{Cvoid} = 0
end

Base.@kwdef struct tutti_shape_t
    parts::UInt32 = 0
    wires::UInt32 = 0
    max_links::UInt32 = 0
    scratch_slots::UInt32 = 0
    granule::UInt32 = 0
    wire_bytes::UInt32 = 0
    key::UInt64 = 0
    longest_run::UInt64 = 0
    reserved::NTuple{Int(3),UInt64} = ntuple(_ -> UInt64(0), 3)
end

Base.@kwdef struct tutti_estimate_t
    struct_size::UInt32 = sizeof(tutti_estimate_t)
    reserved::UInt32 = 0
    declined::Ptr{Cchar} = 0
    shape::tutti_shape_t = 0
    hops::NTuple{Int(TUTTI_LINK_CLASS_SLOTS),Float64} = ntuple(_ -> Float64(0), TUTTI_LINK_CLASS_SLOTS)
    bytes::NTuple{Int(TUTTI_LINK_CLASS_SLOTS),Float64} = ntuple(_ -> Float64(0), TUTTI_LINK_CLASS_SLOTS)
    messages::Float64 = 0
end

Base.@kwdef struct tutti_variant_t
    struct_size::UInt32 = sizeof(tutti_variant_t)
    flags::UInt32 = 0
    name::Ptr{Cchar} = 0
    collective::Ptr{Cchar} = 0
    pattern::Ptr{Cchar} = 0
end

Base.@kwdef struct tutti_buffer_declaration_t
    struct_size::UInt32 = sizeof(tutti_buffer_declaration_t)
    flags::UInt32 = 0
    name::Ptr{Cchar} = 0
    dtypes::UInt64 = 0
    alignment::UInt64 = 0
end

Base.@kwdef struct tutti_sample_t
    struct_size::UInt32 = sizeof(tutti_sample_t)
    flags::UInt32 = 0
    rank::Int32 = 0
    rank_count::Int32 = 0
    bytes::UInt64 = 0
    seed::UInt64 = 0
    data_seed::UInt64 = 0
    add_param::Ptr{Cvoid} = 0
    add_input::Ptr{Cvoid} = 0
    add_output::Ptr{Cvoid} = 0
    add_setup::Ptr{Cvoid} = 0
    context::Ptr{Cvoid} = 0
end

Base.@kwdef struct tutti_collective_t
    struct_size::UInt32 = sizeof(tutti_collective_t)
    buffer_count::UInt32 = 0
    name::Ptr{Cchar} = 0
    buffers::Ptr{tutti_buffer_declaration_t} = 0
    prepare::Ptr{Cvoid} = 0
    sample::Ptr{Cvoid} = 0
end

Base.@kwdef struct tutti_reduction_t
    struct_size::UInt32 = sizeof(tutti_reduction_t)
    flags::UInt32 = 0
    name::Ptr{Cchar} = 0
    dtype::tutti_dtype_t = 0
    elements::UInt32 = 0
    combine::Ptr{Cvoid} = 0
    entry::Ptr{Cchar} = 0
    image::Ptr{Cvoid} = 0
end

Base.@kwdef struct tutti_kernel_t
    struct_size::UInt32 = sizeof(tutti_kernel_t)
    dtype::tutti_dtype_t = 0
    op::tutti_op_t = 0
    wires::UInt32 = 0
    variant::Ptr{Cchar} = 0
    entry::Ptr{Cchar} = 0
    image::Ptr{Cvoid} = 0
end

Base.@kwdef struct tutti_host_operand_t
    data::Ptr{Cvoid} = 0
    kind::UInt32 = 0
    weight::UInt32 = 0
end

Base.@kwdef struct tutti_host_step_t
    struct_size::UInt32 = sizeof(tutti_host_step_t)
    variant::UInt32 = 0
    dtype::tutti_dtype_t = 0
    op::tutti_op_t = 0
    source_count::UInt32 = 0
    destination_count::UInt32 = 0
    sources::Ptr{tutti_host_operand_t} = 0
    destinations::Ptr{tutti_host_operand_t} = 0
    first::UInt64 = 0
    count::UInt64 = 0
    arguments::Ptr{Cvoid} = 0
    operands::Ptr{Ptr{Cvoid}} = 0
    home_state::Ptr{Cvoid} = 0
end

Base.@kwdef struct tutti_extent_t
    offset::UInt64 = 0
    bytes::UInt64 = 0
end

Base.@kwdef struct tutti_native_call_t
    struct_size::UInt32 = sizeof(tutti_native_call_t)
    variant::UInt32 = 0
    send::Ptr{Cvoid} = 0
    recv::Ptr{Cvoid} = 0
    count::UInt64 = 0
    dtype::tutti_dtype_t = 0
    element_bytes::UInt32 = 0
    op::tutti_op_t = 0
    root::Int32 = 0
    lanes::UInt32 = 0
    flags::UInt32 = 0
    key::UInt64 = 0
    arguments::Ptr{Cvoid} = 0
    operands::NTuple{Int(TUTTI_MAX_OPERANDS),Ptr{Cvoid}} = ntuple(_ -> Ptr{Cvoid}(0), TUTTI_MAX_OPERANDS)
    peer_send::tutti_peer_buffer_t = 0
    peer_recv::tutti_peer_buffer_t = 0
    device::tutti_device_call_t = 0
    send_extents::Ptr{tutti_extent_t} = 0
    recv_extents::Ptr{tutti_extent_t} = 0
    prescale::UInt64 = 0
    deferred_prescale::Ptr{Cvoid} = 0
    buffers::Ptr{tutti_named_buffer_t} = 0
    max_blocks::UInt32 = 0
    reserved::UInt32 = 0
end

Base.@kwdef struct tutti_batch_t
    struct_size::UInt32 = sizeof(tutti_batch_t)
    flags::UInt32 = 0
    calls::Ptr{Ptr{tutti_native_call_t}} = 0
    call_count::UInt32 = 0
    blocks::UInt32 = 0
    stream::Ptr{Cvoid} = 0
    home_state::Ptr{Cvoid} = 0
end

Base.@kwdef struct tutti_launch_t
    struct_size::UInt32 = sizeof(tutti_launch_t)
    flags::UInt32 = 0
    kernel::UInt32 = 0
    shared_bytes::UInt32 = 0
    grid::NTuple{Int(3),UInt32} = ntuple(_ -> UInt32(0), 3)
    block::NTuple{Int(3),UInt32} = ntuple(_ -> UInt32(0), 3)
    parameter::Ptr{Cvoid} = 0
    parameter_bytes::UInt64 = 0
end

Base.@kwdef struct tutti_subcall_t
    struct_size::UInt32 = sizeof(tutti_subcall_t)
    root::Int32 = 0
    collective::Ptr{Cchar} = 0
    algorithm::Ptr{Cchar} = 0
    send::Ptr{Cvoid} = 0
    recv::Ptr{Cvoid} = 0
    count::UInt64 = 0
    dtype::tutti_dtype_t = 0
    op::tutti_op_t = 0
    recv_capacity::UInt64 = 0
    send_counts::Ptr{UInt64} = 0
    send_offsets::Ptr{UInt64} = 0
    recv_counts::Ptr{UInt64} = 0
    recv_offsets::Ptr{UInt64} = 0
    reduction::Ptr{Cchar} = 0
end

Base.@kwdef struct tutti_services_t
    struct_size::UInt32 = sizeof(tutti_services_t)
    rank::Int32 = 0
    topology::Ptr{tutti_topology_t} = 0
    lanes::UInt32 = 0
    home::tutti_home_t = 0
    context::Ptr{Cvoid} = 0
    symmetric::Ptr{Cvoid} = 0
    mailbox::Ptr{Cvoid} = 0
    launch::Ptr{Cvoid} = 0
    exchange::Ptr{Cvoid} = 0
    collective::Ptr{Cvoid} = 0
    scratch::Ptr{Cvoid} = 0
    fault::Ptr{Cvoid} = 0
    copy::Ptr{Cvoid} = 0
    multicast::Ptr{Cvoid} = 0
    host_work::Ptr{Cvoid} = 0
end

Base.@kwdef struct tutti_host_run_t
    struct_size::UInt32 = sizeof(tutti_host_run_t)
    stage::Int32 = 0
    call::Ptr{tutti_native_call_t} = 0
    topology::Ptr{tutti_topology_t} = 0
    awaited::UInt64 = 0
    bytes::UInt64 = 0
    seen_bytes::UInt64 = 0
    seen_signature::UInt32 = 0
    peer::Int32 = 0
    context::Ptr{Cvoid} = 0
    symmetric::Ptr{Cvoid} = 0
    fold::Ptr{Cvoid} = 0
    read::Ptr{Cvoid} = 0
end

Base.@kwdef struct tutti_module_t
    struct_size::UInt32 = sizeof(tutti_module_t)
    abi_version::UInt32 = 0
    kernel_abi_version::UInt32 = 0
    version::UInt32 = 0
    name::Ptr{Cchar} = 0
    user_data::Ptr{Cvoid} = 0
    variants::Ptr{tutti_variant_t} = 0
    kernels::Ptr{tutti_kernel_t} = 0
    variant_count::UInt32 = 0
    kernel_count::UInt32 = 0
    home_state_bytes::UInt64 = 0
    estimate::Ptr{Cvoid} = 0
    plan::Ptr{Cvoid} = 0
    state_create::Ptr{Cvoid} = 0
    state_destroy::Ptr{Cvoid} = 0
    prepare::Ptr{Cvoid} = 0
    host_step::Ptr{Cvoid} = 0
    enqueue::Ptr{Cvoid} = 0
    load::Ptr{Cvoid} = 0
    collectives::Ptr{tutti_collective_t} = 0
    reductions::Ptr{tutti_reduction_t} = 0
    collective_count::UInt32 = 0
    reduction_count::UInt32 = 0
    advance::Ptr{Cvoid} = 0
end

tutti_registry_create(flags, registry) =
    @ccall gc_safe=true library.tutti_registry_create(flags::UInt32, registry::Ptr{Ptr{tutti_registry_t}})::tutti_status_t
tutti_registry_add_path(registry, path) =
    @ccall gc_safe=true library.tutti_registry_add_path(registry::Ptr{tutti_registry_t}, path::Ptr{Cchar})::tutti_status_t
tutti_registry_add_module(registry, table) =
    @ccall gc_safe=true library.tutti_registry_add_module(registry::Ptr{tutti_registry_t}, table::Ptr{tutti_module_t})::tutti_status_t
tutti_registry_module(registry, index) =
    @ccall gc_safe=true library.tutti_registry_module(registry::Ptr{tutti_registry_t}, index::UInt32)::Ptr{tutti_module_t}
tutti_registry_refusal(registry, index) =
    @ccall gc_safe=true library.tutti_registry_refusal(registry::Ptr{tutti_registry_t}, index::UInt32)::Ptr{Cchar}
tutti_registry_destroy(registry) =
    @ccall gc_safe=true library.tutti_registry_destroy(registry::Ptr{tutti_registry_t})::tutti_status_t
