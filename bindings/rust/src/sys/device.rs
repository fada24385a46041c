// Written by bindings/generate.py from <tutti/device.h>. Do not edit.
use super::*;

pub const TUTTI_MAX_MAILBOX_LANES: i32 = 1024;
pub const TUTTI_MAX_MAILBOX_PACKETS: i32 = 32768;


#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_symmetric_t {
    pub base: *mut c_void,
    pub stride: u64,
    pub multicast: *mut c_void,
    pub bytes: u64,
}
zero_by_default!(tutti_symmetric_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_mailbox_t {
    pub base: *mut c_void,
    pub states: *mut c_void,
    pub lanes: u32,
    pub packets: u32,
    pub stride: u32,
    pub ring_bits: u32,
}
zero_by_default!(tutti_mailbox_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_peer_buffer_t {
    pub base: *mut c_void,
    pub stride: u64,
    pub offset: u64,
    pub addresses: *const u64,
    pub part_bytes: u64,
}
zero_by_default!(tutti_peer_buffer_t);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tutti_device_call_t {
    pub watch: *mut c_void,
    pub counter: *mut c_void,
    pub id: u64,
    pub bytes: u64,
    pub signature: u32,
    pub calls: u32,
    pub rank: i32,
    pub rank_count: i32,
    pub flags: u64,
}
zero_by_default!(tutti_device_call_t);

extern "C" {
    pub fn tutti_comm_symmetric(comm: *mut tutti_comm_t, key: u32, bytes: usize, memory: *mut tutti_symmetric_t) -> tutti_status_t;
    pub fn tutti_comm_mailbox(comm: *mut tutti_comm_t, key: u32, lanes: u32, packets: u32, mailbox: *mut tutti_mailbox_t) -> tutti_status_t;
    pub fn tutti_comm_device_call(comm: *mut tutti_comm_t, name: *const c_char, call: *mut tutti_device_call_t) -> tutti_status_t;
}
