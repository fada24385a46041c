# Written by bindings/generate.py from <tutti/tutti.h>. Do not edit.

const TUTTI_VERSION = Int32(200)
const TUTTI_OK = Int32(0)
const TUTTI_IN_PROGRESS = Int32(1)
const TUTTI_ERROR_INVALID_ARGUMENT = Int32(2)
const TUTTI_ERROR_UNSUPPORTED = Int32(3)
const TUTTI_ERROR_OUT_OF_MEMORY = Int32(4)
const TUTTI_ERROR_SYSTEM = Int32(5)
const TUTTI_ERROR_DEVICE = Int32(6)
const TUTTI_ERROR_MISMATCH = Int32(7)
const TUTTI_ERROR_PEER_LOST = Int32(8)
const TUTTI_ERROR_TIMEOUT = Int32(9)
const TUTTI_ERROR_ABORTED = Int32(10)
const TUTTI_ERROR_CAPACITY = Int32(11)
const TUTTI_ERROR_MODULE = Int32(12)
const TUTTI_ERROR_INTERNAL = Int32(13)
const TUTTI_ERROR_INVALID_DATA = Int32(14)
const TUTTI_I8 = Int32(0)
const TUTTI_U8 = Int32(1)
const TUTTI_I16 = Int32(2)
const TUTTI_U16 = Int32(3)
const TUTTI_I32 = Int32(4)
const TUTTI_U32 = Int32(5)
const TUTTI_I64 = Int32(6)
const TUTTI_U64 = Int32(7)
const TUTTI_F16 = Int32(8)
const TUTTI_BF16 = Int32(9)
const TUTTI_F32 = Int32(10)
const TUTTI_F64 = Int32(11)
const TUTTI_F8E4M3 = Int32(12)
const TUTTI_F8E5M2 = Int32(13)
const TUTTI_SUM = Int32(0)
const TUTTI_PROD = Int32(1)
const TUTTI_MIN = Int32(2)
const TUTTI_MAX = Int32(3)
const TUTTI_AVG = Int32(4)
const TUTTI_AND = Int32(5)
const TUTTI_OR = Int32(6)
const TUTTI_XOR = Int32(7)
const TUTTI_HOME_AUTO = Int32(0)
const TUTTI_HOME_HOST = Int32(1)
const TUTTI_HOME_DEVICE = Int32(2)
const TUTTI_MAX_RANKS = Int32(65536)
const TUTTI_MAX_GROUP_CALLS = Int32(1048576)
const TUTTI_MAX_OPERANDS = Int32(4)
const TUTTI_NAME_CAPACITY = Int32(128)
const TUTTI_NO_COLOR = Int32(-1)
const TUTTI_NO_TIMEOUT = Int32(-1)
const TUTTI_READ_ONLY = Int32(1)
const TUTTI_NONBLOCKING = Int32(1)
const TUTTI_ON_STREAM = Int32(1)
const TUTTI_PREFER = Int32(2)
const TUTTI_REPRODUCIBLE = Int32(4)
const TUTTI_ALLOW_LOSSY = Int32(8)
const TUTTI_PRESCALE_DEFERRED = Int32(16)
const TUTTI_SHARING_NONE = Int32(0)
const TUTTI_SHARING_ONE_LAUNCH = Int32(1)
const TUTTI_SHARING_SEPARATE = Int32(2)
const TUTTI_SHARING_PHASES = Int32(3)
const TUTTI_LOG_OFF = Int32(0)
const TUTTI_LOG_ERROR = Int32(1)
const TUTTI_LOG_WARN = Int32(2)
const TUTTI_LOG_INFO = Int32(3)
const TUTTI_LOG_DEBUG = Int32(4)

const tutti_status_t = Int32
const tutti_dtype_t = Int32
const tutti_op_t = Int32
const tutti_home_t = Int32
const tutti_notify_fn = Ptr{Cvoid}
const tutti_log_fn = Ptr{Cvoid}
struct tutti_comm_t end
struct tutti_request_t end
struct tutti_group_t end
struct tutti_window_t end
struct tutti_registry_t end
struct tutti_registration_t end

Base.@kwdef struct tutti_id_t
    bytes::NTuple{Int(128),UInt8} = ntuple(_ -> UInt8(0), 128)
end

Base.@kwdef struct tutti_param_t
    key::Ptr{Cchar} = 0
    value::Ptr{Cchar} = 0
end

Base.@kwdef struct tutti_buffer_t
    data::Ptr{Cvoid} = 0
    bytes::UInt64 = 0
end

Base.@kwdef struct tutti_named_buffer_t
    name::Ptr{Cchar} = 0
    data::Ptr{Cvoid} = 0
    count::UInt64 = 0
    dtype::tutti_dtype_t = 0
    flags::UInt32 = 0
end

Base.@kwdef struct tutti_comm_config_t
    struct_size::UInt32 = sizeof(tutti_comm_config_t)
    flags::UInt32 = 0
    home::tutti_home_t = 0
    device::Int32 = 0
    timeout_ms::Int32 = 0
    max_channels::UInt32 = 0
    registry::Ptr{tutti_registry_t} = 0
    settings::Ptr{tutti_param_t} = 0
    setting_count::UInt64 = 0
end

Base.@kwdef struct tutti_options_t
    struct_size::UInt32 = sizeof(tutti_options_t)
    flags::UInt32 = 0
    stream::Ptr{Cvoid} = 0
    group::Ptr{tutti_group_t} = 0
    algorithm::Ptr{Cchar} = 0
    send_window::Ptr{tutti_window_t} = 0
    recv_window::Ptr{tutti_window_t} = 0
    prescale::Ptr{Cvoid} = 0
    params::Ptr{tutti_param_t} = 0
    operands::Ptr{tutti_buffer_t} = 0
    param_count::UInt32 = 0
    operand_count::UInt32 = 0
    max_blocks::UInt32 = 0
    reserved::UInt32 = 0
end

Base.@kwdef struct tutti_comm_info_t
    struct_size::UInt32 = sizeof(tutti_comm_info_t)
    rank::Int32 = 0
    size::Int32 = 0
    home::tutti_home_t = 0
    device::Int32 = 0
    sharing::Int32 = 0
    channels::UInt32 = 0
    machine_count::Int32 = 0
    device_bytes::UInt64 = 0
    host_bytes::UInt64 = 0
    network_bytes_sent::UInt64 = 0
    network_bytes_received::UInt64 = 0
    buffers_in_place::UInt64 = 0
    buffers_staged::UInt64 = 0
    newcomers::Int32 = 0
    reserved::UInt32 = 0
end

Base.@kwdef struct tutti_call_info_t
    struct_size::UInt32 = sizeof(tutti_call_info_t)
    channels::UInt32 = 0
    algorithm::NTuple{Int(TUTTI_NAME_CAPACITY),Cchar} = ntuple(_ -> Cchar(0), TUTTI_NAME_CAPACITY)
    kernel::NTuple{Int(TUTTI_NAME_CAPACITY),Cchar} = ntuple(_ -> Cchar(0), TUTTI_NAME_CAPACITY)
end

Base.@kwdef struct tutti_straggler_t
    struct_size::UInt32 = sizeof(tutti_straggler_t)
    rank::Int32 = 0
    job_rank::Int32 = 0
    process_id::Int32 = 0
    late_milliseconds::Float64 = 0
    lost_share::Float64 = 0
end

tutti_version() =
    @ccall gc_safe=true library.tutti_version()::Int32
tutti_last_error() =
    @ccall gc_safe=true library.tutti_last_error()::Ptr{Cchar}
tutti_status_name(status) =
    @ccall gc_safe=true library.tutti_status_name(status::tutti_status_t)::Ptr{Cchar}
tutti_dtype_name(dtype) =
    @ccall gc_safe=true library.tutti_dtype_name(dtype::tutti_dtype_t)::Ptr{Cchar}
tutti_op_name(op) =
    @ccall gc_safe=true library.tutti_op_name(op::tutti_op_t)::Ptr{Cchar}
tutti_dtype_size(dtype) =
    @ccall gc_safe=true library.tutti_dtype_size(dtype::tutti_dtype_t)::Csize_t
tutti_log_set_callback(level, callback, user_data) =
    @ccall gc_safe=true library.tutti_log_set_callback(level::Int32, callback::tutti_log_fn, user_data::Ptr{Cvoid})::tutti_status_t
tutti_id_create(id) =
    @ccall gc_safe=true library.tutti_id_create(id::Ptr{tutti_id_t})::tutti_status_t
tutti_id_create_with(config, id) =
    @ccall gc_safe=true library.tutti_id_create_with(config::Ptr{tutti_comm_config_t}, id::Ptr{tutti_id_t})::tutti_status_t
tutti_comm_create(id, rank, size, config, comm) =
    @ccall gc_safe=true library.tutti_comm_create(id::Ptr{tutti_id_t}, rank::Int32, size::Int32, config::Ptr{tutti_comm_config_t}, comm::Ptr{Ptr{tutti_comm_t}})::tutti_status_t
tutti_comm_create_from_env(config, comm) =
    @ccall gc_safe=true library.tutti_comm_create_from_env(config::Ptr{tutti_comm_config_t}, comm::Ptr{Ptr{tutti_comm_t}})::tutti_status_t
tutti_comm_split(comm, color, key, config, child) =
    @ccall gc_safe=true library.tutti_comm_split(comm::Ptr{tutti_comm_t}, color::Int32, key::Int32, config::Ptr{tutti_comm_config_t}, child::Ptr{Ptr{tutti_comm_t}})::tutti_status_t
tutti_comm_shrink(comm, lost, lost_count, config, child) =
    @ccall gc_safe=true library.tutti_comm_shrink(comm::Ptr{tutti_comm_t}, lost::Ptr{Int32}, lost_count::Int32, config::Ptr{tutti_comm_config_t}, child::Ptr{Ptr{tutti_comm_t}})::tutti_status_t
tutti_comm_recover(comm, config, child) =
    @ccall gc_safe=true library.tutti_comm_recover(comm::Ptr{tutti_comm_t}, config::Ptr{tutti_comm_config_t}, child::Ptr{Ptr{tutti_comm_t}})::tutti_status_t
tutti_comm_lost_ranks(comm, lost, capacity, count) =
    @ccall gc_safe=true library.tutti_comm_lost_ranks(comm::Ptr{tutti_comm_t}, lost::Ptr{Int32}, capacity::Int32, count::Ptr{Int32})::tutti_status_t
tutti_comm_newcomers(comm, count, request) =
    @ccall gc_safe=true library.tutti_comm_newcomers(comm::Ptr{tutti_comm_t}, count::Ptr{Int32}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_comm_grow(comm, id, count, config, child) =
    @ccall gc_safe=true library.tutti_comm_grow(comm::Ptr{tutti_comm_t}, id::Ptr{tutti_id_t}, count::Int32, config::Ptr{tutti_comm_config_t}, child::Ptr{Ptr{tutti_comm_t}})::tutti_status_t
tutti_comm_status(comm, text, capacity) =
    @ccall gc_safe=true library.tutti_comm_status(comm::Ptr{tutti_comm_t}, text::Ptr{Cchar}, capacity::Csize_t)::tutti_status_t
tutti_comm_abort(comm) =
    @ccall gc_safe=true library.tutti_comm_abort(comm::Ptr{tutti_comm_t})::tutti_status_t
tutti_comm_flush(comm) =
    @ccall gc_safe=true library.tutti_comm_flush(comm::Ptr{tutti_comm_t})::tutti_status_t
tutti_comm_destroy(comm) =
    @ccall gc_safe=true library.tutti_comm_destroy(comm::Ptr{tutti_comm_t})::tutti_status_t
tutti_comm_info(comm, info) =
    @ccall gc_safe=true library.tutti_comm_info(comm::Ptr{tutti_comm_t}, info::Ptr{tutti_comm_info_t})::tutti_status_t
tutti_comm_stragglers(comm, timeout_ms, stragglers, capacity, count) =
    @ccall gc_safe=true library.tutti_comm_stragglers(comm::Ptr{tutti_comm_t}, timeout_ms::Int32, stragglers::Ptr{tutti_straggler_t}, capacity::Int32, count::Ptr{Int32})::tutti_status_t
tutti_comm_op(comm, name, op) =
    @ccall gc_safe=true library.tutti_comm_op(comm::Ptr{tutti_comm_t}, name::Ptr{Cchar}, op::Ptr{tutti_op_t})::tutti_status_t
tutti_comm_last_call(comm, info) =
    @ccall gc_safe=true library.tutti_comm_last_call(comm::Ptr{tutti_comm_t}, info::Ptr{tutti_call_info_t})::tutti_status_t
tutti_all_reduce(comm, send, recv, count, dtype, op, options, request) =
    @ccall gc_safe=true library.tutti_all_reduce(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, recv::Ptr{Cvoid}, count::Csize_t, dtype::tutti_dtype_t, op::tutti_op_t, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_reduce(comm, send, recv, count, dtype, op, root, options, request) =
    @ccall gc_safe=true library.tutti_reduce(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, recv::Ptr{Cvoid}, count::Csize_t, dtype::tutti_dtype_t, op::tutti_op_t, root::Int32, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_reduce_scatter(comm, send, recv, recv_count, dtype, op, options, request) =
    @ccall gc_safe=true library.tutti_reduce_scatter(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, recv::Ptr{Cvoid}, recv_count::Csize_t, dtype::tutti_dtype_t, op::tutti_op_t, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_reduce_scatter_v(comm, send, counts, send_offsets, recv, dtype, op, options, request) =
    @ccall gc_safe=true library.tutti_reduce_scatter_v(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, counts::Ptr{Csize_t}, send_offsets::Ptr{Csize_t}, recv::Ptr{Cvoid}, dtype::tutti_dtype_t, op::tutti_op_t, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_all_gather(comm, send, recv, send_count, dtype, options, request) =
    @ccall gc_safe=true library.tutti_all_gather(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, recv::Ptr{Cvoid}, send_count::Csize_t, dtype::tutti_dtype_t, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_all_gather_v(comm, send, recv, counts, recv_offsets, dtype, options, request) =
    @ccall gc_safe=true library.tutti_all_gather_v(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, recv::Ptr{Cvoid}, counts::Ptr{Csize_t}, recv_offsets::Ptr{Csize_t}, dtype::tutti_dtype_t, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_broadcast(comm, send, recv, count, dtype, root, options, request) =
    @ccall gc_safe=true library.tutti_broadcast(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, recv::Ptr{Cvoid}, count::Csize_t, dtype::tutti_dtype_t, root::Int32, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_gather(comm, send, recv, send_count, dtype, root, options, request) =
    @ccall gc_safe=true library.tutti_gather(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, recv::Ptr{Cvoid}, send_count::Csize_t, dtype::tutti_dtype_t, root::Int32, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_scatter(comm, send, recv, recv_count, dtype, root, options, request) =
    @ccall gc_safe=true library.tutti_scatter(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, recv::Ptr{Cvoid}, recv_count::Csize_t, dtype::tutti_dtype_t, root::Int32, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_all_to_all(comm, send, recv, count_per_rank, dtype, options, request) =
    @ccall gc_safe=true library.tutti_all_to_all(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, recv::Ptr{Cvoid}, count_per_rank::Csize_t, dtype::tutti_dtype_t, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_all_to_all_v(comm, send, send_counts, send_offsets, recv, recv_counts, recv_offsets, dtype, options, request) =
    @ccall gc_safe=true library.tutti_all_to_all_v(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, send_counts::Ptr{Csize_t}, send_offsets::Ptr{Csize_t}, recv::Ptr{Cvoid}, recv_counts::Ptr{Csize_t}, recv_offsets::Ptr{Csize_t}, dtype::tutti_dtype_t, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_all_to_all_v_dynamic(comm, send, send_capacity, send_counts, send_offsets, recv, recv_capacity, recv_counts, recv_offsets, dtype, options, request) =
    @ccall gc_safe=true library.tutti_all_to_all_v_dynamic(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, send_capacity::Csize_t, send_counts::Ptr{UInt64}, send_offsets::Ptr{UInt64}, recv::Ptr{Cvoid}, recv_capacity::Csize_t, recv_counts::Ptr{UInt64}, recv_offsets::Ptr{UInt64}, dtype::tutti_dtype_t, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_barrier(comm, options, request) =
    @ccall gc_safe=true library.tutti_barrier(comm::Ptr{tutti_comm_t}, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_call(comm, collective, send, recv, count, dtype, op, root, options, request) =
    @ccall gc_safe=true library.tutti_call(comm::Ptr{tutti_comm_t}, collective::Ptr{Cchar}, send::Ptr{Cvoid}, recv::Ptr{Cvoid}, count::Csize_t, dtype::tutti_dtype_t, op::tutti_op_t, root::Int32, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_call_with(comm, collective, buffers, buffer_count, options, request) =
    @ccall gc_safe=true library.tutti_call_with(comm::Ptr{tutti_comm_t}, collective::Ptr{Cchar}, buffers::Ptr{tutti_named_buffer_t}, buffer_count::UInt32, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_send(comm, send, count, dtype, peer, options, request) =
    @ccall gc_safe=true library.tutti_send(comm::Ptr{tutti_comm_t}, send::Ptr{Cvoid}, count::Csize_t, dtype::tutti_dtype_t, peer::Int32, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_recv(comm, recv, count, dtype, peer, options, request) =
    @ccall gc_safe=true library.tutti_recv(comm::Ptr{tutti_comm_t}, recv::Ptr{Cvoid}, count::Csize_t, dtype::tutti_dtype_t, peer::Int32, options::Ptr{tutti_options_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_request_wait(request) =
    @ccall gc_safe=true library.tutti_request_wait(request::Ptr{tutti_request_t})::tutti_status_t
tutti_request_test(request) =
    @ccall gc_safe=true library.tutti_request_test(request::Ptr{tutti_request_t})::tutti_status_t
tutti_request_notify(request, callback, user_data) =
    @ccall gc_safe=true library.tutti_request_notify(request::Ptr{tutti_request_t}, callback::tutti_notify_fn, user_data::Ptr{Cvoid})::tutti_status_t
tutti_group_create(group) =
    @ccall gc_safe=true library.tutti_group_create(group::Ptr{Ptr{tutti_group_t}})::tutti_status_t
tutti_group_submit(group, request) =
    @ccall gc_safe=true library.tutti_group_submit(group::Ptr{tutti_group_t}, request::Ptr{Ptr{tutti_request_t}})::tutti_status_t
tutti_group_discard(group) =
    @ccall gc_safe=true library.tutti_group_discard(group::Ptr{tutti_group_t})::tutti_status_t
tutti_mem_alloc(home, device, bytes, data) =
    @ccall gc_safe=true library.tutti_mem_alloc(home::tutti_home_t, device::Int32, bytes::Csize_t, data::Ptr{Ptr{Cvoid}})::tutti_status_t
tutti_mem_free(data) =
    @ccall gc_safe=true library.tutti_mem_free(data::Ptr{Cvoid})::tutti_status_t
tutti_window_register(comm, data, bytes, window) =
    @ccall gc_safe=true library.tutti_window_register(comm::Ptr{tutti_comm_t}, data::Ptr{Cvoid}, bytes::Csize_t, window::Ptr{Ptr{tutti_window_t}})::tutti_status_t
tutti_window_deregister(window) =
    @ccall gc_safe=true library.tutti_window_deregister(window::Ptr{tutti_window_t})::tutti_status_t
tutti_buffer_register(comm, data, bytes, registration) =
    @ccall gc_safe=true library.tutti_buffer_register(comm::Ptr{tutti_comm_t}, data::Ptr{Cvoid}, bytes::Csize_t, registration::Ptr{Ptr{tutti_registration_t}})::tutti_status_t
tutti_buffer_deregister(registration) =
    @ccall gc_safe=true library.tutti_buffer_deregister(registration::Ptr{tutti_registration_t})::tutti_status_t
