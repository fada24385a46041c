use crate::error::check;
use crate::{sys, Comm, Element, Error, Result};
use std::marker::PhantomData;
use std::mem::size_of;
use std::ptr::null_mut;

/// Memory of any allocator that peers may read and write in place. Calls do not name it: the library finds it by
/// address. Dropping it waits for this rank's calls on that memory.
#[must_use = "the memory is registered only until this is dropped"]
pub struct Registration<'comm> {
    raw: *mut sys::tutti_registration_t,
    comm: PhantomData<&'comm Comm>,
}

impl<'comm> Registration<'comm> {
    /// Registers `len` elements, which may be part of an allocation. It needs no other rank. Memory that cannot be
    /// shared is accepted, and calls stage it.
    ///
    /// It takes an address, since a borrow would keep calls from writing the elements.
    ///
    /// # Safety
    /// The elements stay allocated, where they are, until the registration or its communicator is dropped.
    pub unsafe fn new<T: Element>(comm: &'comm Comm, data: *mut T, len: usize) -> Result<Self> {
        let bytes = len.checked_mul(size_of::<T>());
        let bytes = bytes.ok_or_else(|| Error::invalid(format!("cannot register {len} elements")))?;
        let mut raw = null_mut();
        check(sys::tutti_buffer_register(comm.raw(), data.cast(), bytes, &mut raw))?;
        Ok(Self { raw, comm: PhantomData })
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        unsafe { sys::tutti_buffer_deregister(self.raw) };
    }
}
