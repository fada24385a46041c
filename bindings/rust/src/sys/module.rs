// Written by bindings/generate.py from <tutti/module.h>. Do not edit.
use super::*;

pub const TUTTI_MODULE_ABI: i32 = 1;
pub const TUTTI_KERNEL_ABI: i32 = 2;
pub const TUTTI_LINK_CLASS_SLOTS: i32 = 16;
pub const TUTTI_ARGUMENT_BYTES: i32 = 32;
pub const TUTTI_MAX_TAGS: i32 = 256;
pub const TUTTI_MAX_SCRATCH_SLOTS: i32 = 16;
pub const TUTTI_MAX_BATCH_CALLS: i32 = 256;
pub const TUTTI_MAX_VALUE_BYTES: i32 = 768;
pub const TUTTI_MAX_HOST_RUN_RANKS: i32 = 64;
pub const TUTTI_ANY: i32 = -1;
pub const TUTTI_NO_OP: i32 = -2;
pub const TUTTI_LINK_SHARED_MEMORY: i32 = 0;
pub const TUTTI_LINK_SAME_GPU: i32 = 1;
pub const TUTTI_LINK_NVLINK: i32 = 2;
pub const TUTTI_LINK_PCIE: i32 = 3;
pub const TUTTI_LINK_THROUGH_HOST: i32 = 4;
pub const TUTTI_LINK_TIME_SLICED: i32 = 5;
pub const TUTTI_LINK_RDMA: i32 = 6;
pub const TUTTI_LINK_TCP: i32 = 7;
pub const TUTTI_MULTICAST_OFF: i32 = 0;
pub const TUTTI_MULTICAST_UNAVAILABLE: i32 = 1;
pub const TUTTI_MULTICAST_EMULATED: i32 = 2;
pub const TUTTI_MULTICAST_ON: i32 = 3;
pub const TUTTI_FACT_ZERO_COPY: i32 = 1;
pub const TUTTI_FACT_REPRODUCIBLE: i32 = 2;
pub const TUTTI_FACT_PRESCALE: i32 = 4;
pub const TUTTI_FACT_DYNAMIC: i32 = 8;
pub const TUTTI_WIRE_BULK: i32 = 0;
pub const TUTTI_WIRE_FLAGGED: i32 = 1;
pub const TUTTI_WIRE_PULL: i32 = 2;
pub const TUTTI_WIRE_PUSH: i32 = 3;
pub const TUTTI_OPERAND_INPUT: i32 = 0;
pub const TUTTI_OPERAND_OUTPUT: i32 = 1;
pub const TUTTI_OPERAND_SCRATCH: i32 = 2;
pub const TUTTI_OPERAND_LINK: i32 = 3;
pub const TUTTI_VARIANT_LOSSY: i32 = 1;
pub const TUTTI_VARIANT_REPRODUCIBLE: i32 = 2;
pub const TUTTI_VARIANT_OWN_STEPS: i32 = 4;
pub const TUTTI_VARIANT_OWN_LAUNCH: i32 = 8;
pub const TUTTI_VARIANT_COMPOSITE: i32 = 16;
pub const TUTTI_VARIANT_PEER_SEND: i32 = 32;
pub const TUTTI_VARIANT_PEER_RECV: i32 = 64;
pub const TUTTI_VARIANT_NARROWS: i32 = 128;
pub const TUTTI_VARIANT_BATCHES: i32 = 256;
pub const TUTTI_VARIANT_IN_PLACE: i32 = 512;
pub const TUTTI_VARIANT_OWN_STAGING: i32 = 1024;
pub const TUTTI_VARIANT_PRESCALES: i32 = 2048;
pub const TUTTI_VARIANT_MULTICAST: i32 = 4096;
pub const TUTTI_VARIANT_ON_HOST: i32 = 8192;
pub const TUTTI_BUFFER_READ: i32 = 1;
pub const TUTTI_BUFFER_WRITTEN: i32 = 2;
pub const TUTTI_BUFFER_OPTIONAL: i32 = 4;
pub const TUTTI_BUFFER_SAME_COUNT: i32 = 8;
pub const TUTTI_SAMPLE_TIMED: i32 = 1;
pub const TUTTI_LAUNCH_EARLY: i32 = 1;
pub const TUTTI_RUN_STARTS: i32 = 0;
pub const TUTTI_RUN_GOES_ON: i32 = 1;
pub const TUTTI_RUN_IS_CANCELLED: i32 = 2;
pub const TUTTI_RUN_DONE: i32 = 0;
pub const TUTTI_RUN_PROGRESSED: i32 = 1;
pub const TUTTI_RUN_WAITS: i32 = 2;
pub const TUTTI_RUN_OTHER_CALL: i32 = 3;
pub const TUTTI_RUN_OTHER_SIZE: i32 = 4;
pub const TUTTI_RUN_FAILED: i32 = 5;
pub const TUTTI_REGISTRY_EMPTY: i32 = 1;

pub type tutti_host_work_fn = Option<unsafe extern "C" fn(parameter: *const c_void, text: *mut c_char, capacity: usize) -> tutti_status_t>;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_topology_t {
    pub struct_size: u32,
    pub rank_count: i32,
    pub gpu_rank_count: i32,
    pub machine_count: i32,
    pub island_count: i32,
    pub inner_class: i32,
    pub outer_class: i32,
    /// `multicast` in C.
    pub reserved: u32,
    pub order: *const i32,
    pub position: *const i32,
    pub island_start: *const i32,
    pub island_of: *const i32,
    pub machine_of: *const i32,
    pub link_class: Option<unsafe extern "C" fn(this: *const tutti_topology_t, from: i32, to: i32) -> i32>,
    pub context: *const c_void,
}
zero_by_default!(tutti_topology_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_call_facts_t {
    pub struct_size: u32,
    pub flags: u32,
    pub collective: *const c_char,
    pub count: u64,
    pub dtype: tutti_dtype_t,
    pub element_bytes: u32,
    pub op: tutti_op_t,
    pub root: i32,
    pub params: *const tutti_param_t,
    pub param_count: u32,
    pub max_blocks: u32,
    pub buffers: *const tutti_named_buffer_t,
    pub buffer_count: u64,
}
zero_by_default!(tutti_call_facts_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_operand_t {
    pub kind: u8,
    pub wire: u8,
    pub tag: u16,
    pub index: i32,
    pub weight: u32,
    /// `stride` in C.
    pub reserved: u32,
}
zero_by_default!(tutti_operand_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_step_t {
    pub struct_size: u32,
    pub part: u32,
    pub block: i32,
    pub source_count: u32,
    pub destination_count: u32,
    pub reserved: u32,
    pub sources: *const tutti_operand_t,
    pub destinations: *const tutti_operand_t,
    pub run: u32,
    pub width: u32,
}
zero_by_default!(tutti_step_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_plan_builder_t {
    pub struct_size: u32,
    pub reserved: u32,
    pub add_channel: Option<unsafe extern "C" fn(this: *mut tutti_plan_builder_t)>,
    pub add_step: Option<unsafe extern "C" fn(this: *mut tutti_plan_builder_t, step: *const tutti_step_t)>,
    pub context: *mut c_void,
}
zero_by_default!(tutti_plan_builder_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_shape_t {
    pub parts: u32,
    pub wires: u32,
    pub max_links: u32,
    pub scratch_slots: u32,
    pub granule: u32,
    pub wire_bytes: u32,
    pub key: u64,
    pub longest_run: u64,
    pub reserved: [u64; 3],
}
zero_by_default!(tutti_shape_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_estimate_t {
    pub struct_size: u32,
    pub reserved: u32,
    pub declined: *const c_char,
    pub shape: tutti_shape_t,
    pub hops: [f64; TUTTI_LINK_CLASS_SLOTS as usize],
    pub bytes: [f64; TUTTI_LINK_CLASS_SLOTS as usize],
    pub messages: f64,
}
zero_by_default!(tutti_estimate_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_variant_t {
    pub struct_size: u32,
    pub flags: u32,
    pub name: *const c_char,
    pub collective: *const c_char,
    pub pattern: *const c_char,
}
zero_by_default!(tutti_variant_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_buffer_declaration_t {
    pub struct_size: u32,
    pub flags: u32,
    pub name: *const c_char,
    pub dtypes: u64,
    pub alignment: u64,
}
zero_by_default!(tutti_buffer_declaration_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_sample_t {
    pub struct_size: u32,
    pub flags: u32,
    pub rank: i32,
    pub rank_count: i32,
    pub bytes: u64,
    pub seed: u64,
    pub data_seed: u64,
    pub add_param: Option<unsafe extern "C" fn(this: *mut tutti_sample_t, key: *const c_char, value: *const c_char)>,
    pub add_input: Option<unsafe extern "C" fn(this: *mut tutti_sample_t, name: *const c_char, dtype: tutti_dtype_t, count: u64) -> *mut c_void>,
    pub add_output: Option<unsafe extern "C" fn(this: *mut tutti_sample_t, name: *const c_char, dtype: tutti_dtype_t, count: u64, checked: u64, tolerance: f64) -> *mut c_void>,
    pub add_setup: Option<unsafe extern "C" fn(this: *mut tutti_sample_t, collective: *const c_char)>,
    pub context: *mut c_void,
}
zero_by_default!(tutti_sample_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_collective_t {
    pub struct_size: u32,
    pub buffer_count: u32,
    pub name: *const c_char,
    pub buffers: *const tutti_buffer_declaration_t,
    pub prepare: Option<unsafe extern "C" fn(user_data: *mut c_void, topology: *const tutti_topology_t, rank: i32, call: *const tutti_call_facts_t, buffers: *const tutti_named_buffer_t, arguments: *mut c_void, text: *mut c_char, capacity: usize) -> tutti_status_t>,
    pub sample: Option<unsafe extern "C" fn(user_data: *mut c_void, sample: *mut tutti_sample_t) -> *const c_char>,
}
zero_by_default!(tutti_collective_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_reduction_t {
    pub struct_size: u32,
    pub flags: u32,
    pub name: *const c_char,
    pub dtype: tutti_dtype_t,
    pub elements: u32,
    pub combine: Option<unsafe extern "C" fn(user_data: *mut c_void, result: *mut c_void, left: *const c_void, right: *const c_void, count: u64)>,
    pub entry: *const c_char,
    pub image: *const c_void,
}
zero_by_default!(tutti_reduction_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_kernel_t {
    pub struct_size: u32,
    pub dtype: tutti_dtype_t,
    pub op: tutti_op_t,
    pub wires: u32,
    pub variant: *const c_char,
    pub entry: *const c_char,
    pub image: *const c_void,
}
zero_by_default!(tutti_kernel_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_host_operand_t {
    pub data: *mut c_void,
    pub kind: u32,
    pub weight: u32,
}
zero_by_default!(tutti_host_operand_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_host_step_t {
    pub struct_size: u32,
    pub variant: u32,
    pub dtype: tutti_dtype_t,
    pub op: tutti_op_t,
    pub source_count: u32,
    pub destination_count: u32,
    pub sources: *const tutti_host_operand_t,
    pub destinations: *const tutti_host_operand_t,
    pub first: u64,
    pub count: u64,
    pub arguments: *const c_void,
    pub operands: *const *mut c_void,
    pub home_state: *mut c_void,
}
zero_by_default!(tutti_host_step_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_extent_t {
    pub offset: u64,
    pub bytes: u64,
}
zero_by_default!(tutti_extent_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_native_call_t {
    pub struct_size: u32,
    pub variant: u32,
    pub send: *const c_void,
    pub recv: *mut c_void,
    pub count: u64,
    pub dtype: tutti_dtype_t,
    pub element_bytes: u32,
    pub op: tutti_op_t,
    pub root: i32,
    pub lanes: u32,
    pub flags: u32,
    pub key: u64,
    pub arguments: *const c_void,
    pub operands: [*mut c_void; TUTTI_MAX_OPERANDS as usize],
    pub peer_send: tutti_peer_buffer_t,
    pub peer_recv: tutti_peer_buffer_t,
    pub device: tutti_device_call_t,
    pub send_extents: *const tutti_extent_t,
    pub recv_extents: *const tutti_extent_t,
    pub prescale: u64,
    pub deferred_prescale: *const c_void,
    pub buffers: *const tutti_named_buffer_t,
    pub max_blocks: u32,
    pub reserved: u32,
}
zero_by_default!(tutti_native_call_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_batch_t {
    pub struct_size: u32,
    pub flags: u32,
    pub calls: *const *const tutti_native_call_t,
    pub call_count: u32,
    pub blocks: u32,
    pub stream: *mut c_void,
    pub home_state: *mut c_void,
}
zero_by_default!(tutti_batch_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_launch_t {
    pub struct_size: u32,
    pub flags: u32,
    pub kernel: u32,
    pub shared_bytes: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub parameter: *const c_void,
    pub parameter_bytes: u64,
}
zero_by_default!(tutti_launch_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_subcall_t {
    pub struct_size: u32,
    pub root: i32,
    pub collective: *const c_char,
    pub algorithm: *const c_char,
    pub send: *const c_void,
    pub recv: *mut c_void,
    pub count: u64,
    pub dtype: tutti_dtype_t,
    pub op: tutti_op_t,
    pub recv_capacity: u64,
    pub send_counts: *const u64,
    pub send_offsets: *const u64,
    pub recv_counts: *mut u64,
    pub recv_offsets: *mut u64,
    pub reduction: *const c_char,
}
zero_by_default!(tutti_subcall_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_services_t {
    pub struct_size: u32,
    pub rank: i32,
    pub topology: *const tutti_topology_t,
    pub lanes: u32,
    pub home: tutti_home_t,
    pub context: *mut c_void,
    pub symmetric: Option<unsafe extern "C" fn(this: *const tutti_services_t, key: u32, bytes: u64, memory: *mut tutti_symmetric_t) -> *const c_char>,
    pub mailbox: Option<unsafe extern "C" fn(this: *const tutti_services_t, key: u32, lanes: u32, packets: u32, mailbox: *mut tutti_mailbox_t) -> *const c_char>,
    pub launch: Option<unsafe extern "C" fn(this: *const tutti_services_t, launch: *const tutti_launch_t) -> *const c_char>,
    pub exchange: Option<unsafe extern "C" fn(this: *const tutti_services_t, own: *const c_void, bytes: u64, all: *mut c_void) -> *const c_char>,
    pub collective: Option<unsafe extern "C" fn(this: *const tutti_services_t, call: *const tutti_subcall_t) -> *const c_char>,
    pub scratch: Option<unsafe extern "C" fn(this: *const tutti_services_t, bytes: u64, data: *mut *mut c_void) -> *const c_char>,
    pub fault: Option<unsafe extern "C" fn(this: *const tutti_services_t, text: *const c_char) -> *const c_char>,
    pub copy: Option<unsafe extern "C" fn(this: *const tutti_services_t, to: *mut c_void, from: *const c_void, bytes: u64) -> *const c_char>,
    pub multicast: Option<unsafe extern "C" fn(this: *const tutti_services_t, key: u32, bytes: u64, memory: *mut tutti_symmetric_t) -> *const c_char>,
    pub host_work: Option<unsafe extern "C" fn(this: *const tutti_services_t, work: tutti_host_work_fn, parameter: *const c_void, parameter_bytes: u64) -> *const c_char>,
}
zero_by_default!(tutti_services_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_host_run_t {
    pub struct_size: u32,
    pub stage: i32,
    pub call: *const tutti_native_call_t,
    pub topology: *const tutti_topology_t,
    pub awaited: u64,
    pub bytes: u64,
    pub seen_bytes: u64,
    pub seen_signature: u32,
    pub peer: i32,
    pub context: *mut c_void,
    pub symmetric: Option<unsafe extern "C" fn(this: *mut tutti_host_run_t, key: u32, bytes: u64, memory: *mut tutti_symmetric_t) -> i32>,
    pub fold: Option<unsafe extern "C" fn(this: *mut tutti_host_run_t, sources: *const *const c_void, source_count: u32, destinations: *const *mut c_void, destination_count: u32, bytes: u64)>,
    pub read: Option<unsafe extern "C" fn(this: *mut tutti_host_run_t, peer: i32, to: *mut c_void, from: u64, bytes: u64) -> i32>,
}
zero_by_default!(tutti_host_run_t, struct_size);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_module_t {
    pub struct_size: u32,
    pub abi_version: u32,
    pub kernel_abi_version: u32,
    pub version: u32,
    pub name: *const c_char,
    pub user_data: *mut c_void,
    pub variants: *const tutti_variant_t,
    pub kernels: *const tutti_kernel_t,
    pub variant_count: u32,
    pub kernel_count: u32,
    pub home_state_bytes: u64,
    pub estimate: Option<unsafe extern "C" fn(user_data: *mut c_void, variant: u32, topology: *const tutti_topology_t, call: *const tutti_call_facts_t, estimate: *mut tutti_estimate_t)>,
    pub plan: Option<unsafe extern "C" fn(user_data: *mut c_void, variant: u32, topology: *const tutti_topology_t, shape: *const tutti_shape_t, root: i32, rank: i32, builder: *mut tutti_plan_builder_t) -> *const c_char>,
    pub state_create: Option<unsafe extern "C" fn(user_data: *mut c_void, topology: *const tutti_topology_t, rank: i32, state: *mut *mut c_void) -> *const c_char>,
    pub state_destroy: Option<unsafe extern "C" fn(user_data: *mut c_void, state: *mut c_void)>,
    pub prepare: Option<unsafe extern "C" fn(user_data: *mut c_void, state: *mut c_void, variant: u32, call: *const tutti_call_facts_t, operands: *const tutti_buffer_t, operand_count: u32, arguments: *mut c_void) -> *const c_char>,
    pub host_step: Option<unsafe extern "C" fn(user_data: *mut c_void, step: *const tutti_host_step_t)>,
    pub enqueue: Option<unsafe extern "C" fn(user_data: *mut c_void, state: *mut c_void, services: *const tutti_services_t, batch: *const tutti_batch_t) -> *const c_char>,
    pub load: Option<unsafe extern "C" fn(user_data: *mut c_void, state: *mut c_void, topology: *const tutti_topology_t) -> *const c_char>,
    pub collectives: *const tutti_collective_t,
    pub reductions: *const tutti_reduction_t,
    pub collective_count: u32,
    pub reduction_count: u32,
    pub advance: Option<unsafe extern "C" fn(user_data: *mut c_void, state: *mut c_void, run: *mut tutti_host_run_t) -> i32>,
}
zero_by_default!(tutti_module_t, struct_size);

extern "C" {
    pub fn tutti_registry_create(flags: u32, registry: *mut *mut tutti_registry_t) -> tutti_status_t;
    pub fn tutti_registry_add_path(registry: *mut tutti_registry_t, path: *const c_char) -> tutti_status_t;
    pub fn tutti_registry_add_module(registry: *mut tutti_registry_t, module: *const tutti_module_t) -> tutti_status_t;
    pub fn tutti_registry_module(registry: *const tutti_registry_t, index: u32) -> *const tutti_module_t;
    pub fn tutti_registry_refusal(registry: *const tutti_registry_t, index: u32) -> *const c_char;
    pub fn tutti_registry_destroy(registry: *mut tutti_registry_t) -> tutti_status_t;
}
