// Written by bindings/generate.py from <tutti/tutti.h>. Do not edit.
use super::*;

pub const TUTTI_VERSION: i32 = 200;
pub const TUTTI_OK: i32 = 0;
pub const TUTTI_IN_PROGRESS: i32 = 1;
pub const TUTTI_ERROR_INVALID_ARGUMENT: i32 = 2;
pub const TUTTI_ERROR_UNSUPPORTED: i32 = 3;
pub const TUTTI_ERROR_OUT_OF_MEMORY: i32 = 4;
pub const TUTTI_ERROR_SYSTEM: i32 = 5;
pub const TUTTI_ERROR_DEVICE: i32 = 6;
pub const TUTTI_ERROR_MISMATCH: i32 = 7;
pub const TUTTI_ERROR_PEER_LOST: i32 = 8;
pub const TUTTI_ERROR_TIMEOUT: i32 = 9;
pub const TUTTI_ERROR_ABORTED: i32 = 10;
pub const TUTTI_ERROR_CAPACITY: i32 = 11;
pub const TUTTI_ERROR_MODULE: i32 = 12;
pub const TUTTI_ERROR_INTERNAL: i32 = 13;
pub const TUTTI_ERROR_INVALID_DATA: i32 = 14;
pub const TUTTI_I8: i32 = 0;
pub const TUTTI_U8: i32 = 1;
pub const TUTTI_I16: i32 = 2;
pub const TUTTI_U16: i32 = 3;
pub const TUTTI_I32: i32 = 4;
pub const TUTTI_U32: i32 = 5;
pub const TUTTI_I64: i32 = 6;
pub const TUTTI_U64: i32 = 7;
pub const TUTTI_F16: i32 = 8;
pub const TUTTI_BF16: i32 = 9;
pub const TUTTI_F32: i32 = 10;
pub const TUTTI_F64: i32 = 11;
pub const TUTTI_F8E4M3: i32 = 12;
pub const TUTTI_F8E5M2: i32 = 13;
pub const TUTTI_SUM: i32 = 0;
pub const TUTTI_PROD: i32 = 1;
pub const TUTTI_MIN: i32 = 2;
pub const TUTTI_MAX: i32 = 3;
pub const TUTTI_AVG: i32 = 4;
pub const TUTTI_AND: i32 = 5;
pub const TUTTI_OR: i32 = 6;
pub const TUTTI_XOR: i32 = 7;
pub const TUTTI_HOME_AUTO: i32 = 0;
pub const TUTTI_HOME_HOST: i32 = 1;
pub const TUTTI_HOME_DEVICE: i32 = 2;
pub const TUTTI_MAX_RANKS: i32 = 65536;
pub const TUTTI_MAX_GROUP_CALLS: i32 = 1048576;
pub const TUTTI_MAX_OPERANDS: i32 = 4;
pub const TUTTI_NAME_CAPACITY: i32 = 128;
pub const TUTTI_NO_COLOR: i32 = -1;
pub const TUTTI_NO_TIMEOUT: i32 = -1;
pub const TUTTI_READ_ONLY: i32 = 1;
pub const TUTTI_NONBLOCKING: i32 = 1;
pub const TUTTI_ON_STREAM: i32 = 1;
pub const TUTTI_PREFER: i32 = 2;
pub const TUTTI_REPRODUCIBLE: i32 = 4;
pub const TUTTI_ALLOW_LOSSY: i32 = 8;
pub const TUTTI_PRESCALE_DEFERRED: i32 = 16;
pub const TUTTI_SHARING_NONE: i32 = 0;
pub const TUTTI_SHARING_ONE_LAUNCH: i32 = 1;
pub const TUTTI_SHARING_SEPARATE: i32 = 2;
pub const TUTTI_SHARING_PHASES: i32 = 3;
pub const TUTTI_LOG_OFF: i32 = 0;
pub const TUTTI_LOG_ERROR: i32 = 1;
pub const TUTTI_LOG_WARN: i32 = 2;
pub const TUTTI_LOG_INFO: i32 = 3;
pub const TUTTI_LOG_DEBUG: i32 = 4;

pub type tutti_status_t = i32;
pub type tutti_dtype_t = i32;
pub type tutti_op_t = i32;
pub type tutti_home_t = i32;
pub type tutti_notify_fn = Option<unsafe extern "C" fn(user_data: *mut c_void, status: tutti_status_t)>;
pub type tutti_log_fn = Option<unsafe extern "C" fn(user_data: *mut c_void, level: i32, rank: i32, text: *const c_char)>;
#[repr(C)]
pub struct tutti_comm_t([u8; 0]);
#[repr(C)]
pub struct tutti_request_t([u8; 0]);
#[repr(C)]
pub struct tutti_group_t([u8; 0]);
#[repr(C)]
pub struct tutti_window_t([u8; 0]);
#[repr(C)]
pub struct tutti_registry_t([u8; 0]);
#[repr(C)]
pub struct tutti_registration_t([u8; 0]);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_id_t {
    pub bytes: [u8; 128],
}
zero_by_default!(tutti_id_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_param_t {
    pub key: *const c_char,
    pub value: *const c_char,
}
zero_by_default!(tutti_param_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_buffer_t {
    pub data: *mut c_void,
    pub bytes: u64,
}
zero_by_default!(tutti_buffer_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_named_buffer_t {
    pub name: *const c_char,
    pub data: *mut c_void,
    pub count: u64,
    pub dtype: tutti_dtype_t,
    pub flags: u32,
}
zero_by_default!(tutti_named_buffer_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_comm_config_t {
    pub struct_size: u32,
    pub flags: u32,
    pub home: tutti_home_t,
    pub device: i32,
    pub timeout_ms: i32,
    pub max_channels: u32,
    pub registry: *mut tutti_registry_t,
    pub settings: *const tutti_param_t,
    pub setting_count: u64,
}
zero_by_default!(tutti_comm_config_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_options_t {
    pub struct_size: u32,
    pub flags: u32,
    pub stream: *mut c_void,
    pub group: *mut tutti_group_t,
    pub algorithm: *const c_char,
    pub send_window: *mut tutti_window_t,
    pub recv_window: *mut tutti_window_t,
    pub prescale: *const c_void,
    pub params: *const tutti_param_t,
    pub operands: *const tutti_buffer_t,
    pub param_count: u32,
    pub operand_count: u32,
    pub max_blocks: u32,
    pub reserved: u32,
}
zero_by_default!(tutti_options_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_comm_info_t {
    pub struct_size: u32,
    pub rank: i32,
    pub size: i32,
    pub home: tutti_home_t,
    pub device: i32,
    pub sharing: i32,
    pub channels: u32,
    pub machine_count: i32,
    pub device_bytes: u64,
    pub host_bytes: u64,
    pub network_bytes_sent: u64,
    pub network_bytes_received: u64,
    pub buffers_in_place: u64,
    pub buffers_staged: u64,
    pub newcomers: i32,
    pub reserved: u32,
}
zero_by_default!(tutti_comm_info_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_call_info_t {
    pub struct_size: u32,
    pub channels: u32,
    pub algorithm: [c_char; TUTTI_NAME_CAPACITY as usize],
    pub kernel: [c_char; TUTTI_NAME_CAPACITY as usize],
}
zero_by_default!(tutti_call_info_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_straggler_t {
    pub struct_size: u32,
    pub rank: i32,
    pub job_rank: i32,
    pub process_id: i32,
    pub late_milliseconds: f64,
    pub lost_share: f64,
}
zero_by_default!(tutti_straggler_t, struct_size);

extern "C" {
    pub fn tutti_version() -> i32;
    pub fn tutti_last_error() -> *const c_char;
    pub fn tutti_status_name(status: tutti_status_t) -> *const c_char;
    pub fn tutti_dtype_name(dtype: tutti_dtype_t) -> *const c_char;
    pub fn tutti_op_name(op: tutti_op_t) -> *const c_char;
    pub fn tutti_dtype_size(dtype: tutti_dtype_t) -> usize;
    pub fn tutti_log_set_callback(level: i32, callback: tutti_log_fn, user_data: *mut c_void) -> tutti_status_t;
    pub fn tutti_id_create(id: *mut tutti_id_t) -> tutti_status_t;
    pub fn tutti_id_create_with(config: *const tutti_comm_config_t, id: *mut tutti_id_t) -> tutti_status_t;
    pub fn tutti_comm_create(id: *const tutti_id_t, rank: i32, size: i32, config: *const tutti_comm_config_t, comm: *mut *mut tutti_comm_t) -> tutti_status_t;
    pub fn tutti_comm_create_from_env(config: *const tutti_comm_config_t, comm: *mut *mut tutti_comm_t) -> tutti_status_t;
    pub fn tutti_comm_split(comm: *mut tutti_comm_t, color: i32, key: i32, config: *const tutti_comm_config_t, child: *mut *mut tutti_comm_t) -> tutti_status_t;
    pub fn tutti_comm_shrink(comm: *mut tutti_comm_t, lost: *const i32, lost_count: i32, config: *const tutti_comm_config_t, child: *mut *mut tutti_comm_t) -> tutti_status_t;
    pub fn tutti_comm_recover(comm: *mut tutti_comm_t, config: *const tutti_comm_config_t, child: *mut *mut tutti_comm_t) -> tutti_status_t;
    pub fn tutti_comm_lost_ranks(comm: *mut tutti_comm_t, lost: *mut i32, capacity: i32, count: *mut i32) -> tutti_status_t;
    pub fn tutti_comm_newcomers(comm: *mut tutti_comm_t, count: *mut i32, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_comm_grow(comm: *mut tutti_comm_t, id: *const tutti_id_t, count: i32, config: *const tutti_comm_config_t, child: *mut *mut tutti_comm_t) -> tutti_status_t;
    pub fn tutti_comm_status(comm: *mut tutti_comm_t, text: *mut c_char, capacity: usize) -> tutti_status_t;
    pub fn tutti_comm_abort(comm: *mut tutti_comm_t) -> tutti_status_t;
    pub fn tutti_comm_flush(comm: *mut tutti_comm_t) -> tutti_status_t;
    pub fn tutti_comm_destroy(comm: *mut tutti_comm_t) -> tutti_status_t;
    pub fn tutti_comm_info(comm: *mut tutti_comm_t, info: *mut tutti_comm_info_t) -> tutti_status_t;
    pub fn tutti_comm_stragglers(comm: *mut tutti_comm_t, timeout_ms: i32, stragglers: *mut tutti_straggler_t, capacity: i32, count: *mut i32) -> tutti_status_t;
    pub fn tutti_comm_op(comm: *mut tutti_comm_t, name: *const c_char, op: *mut tutti_op_t) -> tutti_status_t;
    pub fn tutti_comm_last_call(comm: *mut tutti_comm_t, info: *mut tutti_call_info_t) -> tutti_status_t;
    pub fn tutti_all_reduce(comm: *mut tutti_comm_t, send: *const c_void, recv: *mut c_void, count: usize, dtype: tutti_dtype_t, op: tutti_op_t, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_reduce(comm: *mut tutti_comm_t, send: *const c_void, recv: *mut c_void, count: usize, dtype: tutti_dtype_t, op: tutti_op_t, root: i32, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_reduce_scatter(comm: *mut tutti_comm_t, send: *const c_void, recv: *mut c_void, recv_count: usize, dtype: tutti_dtype_t, op: tutti_op_t, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_reduce_scatter_v(comm: *mut tutti_comm_t, send: *const c_void, counts: *const usize, send_offsets: *const usize, recv: *mut c_void, dtype: tutti_dtype_t, op: tutti_op_t, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_all_gather(comm: *mut tutti_comm_t, send: *const c_void, recv: *mut c_void, send_count: usize, dtype: tutti_dtype_t, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_all_gather_v(comm: *mut tutti_comm_t, send: *const c_void, recv: *mut c_void, counts: *const usize, recv_offsets: *const usize, dtype: tutti_dtype_t, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_broadcast(comm: *mut tutti_comm_t, send: *const c_void, recv: *mut c_void, count: usize, dtype: tutti_dtype_t, root: i32, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_gather(comm: *mut tutti_comm_t, send: *const c_void, recv: *mut c_void, send_count: usize, dtype: tutti_dtype_t, root: i32, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_scatter(comm: *mut tutti_comm_t, send: *const c_void, recv: *mut c_void, recv_count: usize, dtype: tutti_dtype_t, root: i32, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_all_to_all(comm: *mut tutti_comm_t, send: *const c_void, recv: *mut c_void, count_per_rank: usize, dtype: tutti_dtype_t, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_all_to_all_v(comm: *mut tutti_comm_t, send: *const c_void, send_counts: *const usize, send_offsets: *const usize, recv: *mut c_void, recv_counts: *const usize, recv_offsets: *const usize, dtype: tutti_dtype_t, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_all_to_all_v_dynamic(comm: *mut tutti_comm_t, send: *const c_void, send_capacity: usize, send_counts: *const u64, send_offsets: *const u64, recv: *mut c_void, recv_capacity: usize, recv_counts: *mut u64, recv_offsets: *mut u64, dtype: tutti_dtype_t, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_barrier(comm: *mut tutti_comm_t, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_call(comm: *mut tutti_comm_t, collective: *const c_char, send: *const c_void, recv: *mut c_void, count: usize, dtype: tutti_dtype_t, op: tutti_op_t, root: i32, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_call_with(comm: *mut tutti_comm_t, collective: *const c_char, buffers: *const tutti_named_buffer_t, buffer_count: u32, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_send(comm: *mut tutti_comm_t, send: *const c_void, count: usize, dtype: tutti_dtype_t, peer: i32, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_recv(comm: *mut tutti_comm_t, recv: *mut c_void, count: usize, dtype: tutti_dtype_t, peer: i32, options: *const tutti_options_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_request_wait(request: *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_request_test(request: *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_request_notify(request: *mut tutti_request_t, callback: tutti_notify_fn, user_data: *mut c_void) -> tutti_status_t;
    pub fn tutti_group_create(group: *mut *mut tutti_group_t) -> tutti_status_t;
    pub fn tutti_group_submit(group: *mut tutti_group_t, request: *mut *mut tutti_request_t) -> tutti_status_t;
    pub fn tutti_group_discard(group: *mut tutti_group_t) -> tutti_status_t;
    pub fn tutti_mem_alloc(home: tutti_home_t, device: i32, bytes: usize, data: *mut *mut c_void) -> tutti_status_t;
    pub fn tutti_mem_free(data: *mut c_void) -> tutti_status_t;
    pub fn tutti_window_register(comm: *mut tutti_comm_t, data: *mut c_void, bytes: usize, window: *mut *mut tutti_window_t) -> tutti_status_t;
    pub fn tutti_window_deregister(window: *mut tutti_window_t) -> tutti_status_t;
    pub fn tutti_buffer_register(comm: *mut tutti_comm_t, data: *mut c_void, bytes: usize, registration: *mut *mut tutti_registration_t) -> tutti_status_t;
    pub fn tutti_buffer_deregister(registration: *mut tutti_registration_t) -> tutti_status_t;
}
