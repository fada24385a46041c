use crate::error::check;
use crate::{sys, Comm, Element, Error, Home, Result};
use std::marker::PhantomData;
use std::mem::size_of;
use std::ptr::null_mut;

/// Elements on the host or a GPU that can become a [`Window`].
pub struct Memory<T> {
    data: *mut T,
    len: usize,
    on_host: bool,
}

// SAFETY: it owns its elements, as a vector does.
unsafe impl<T: Element> Send for Memory<T> {}
unsafe impl<T: Element> Sync for Memory<T> {}

impl<T: Element> Memory<T> {
    /// Allocates `len` zeroed elements on the host.
    pub fn host(len: usize) -> Result<Self> {
        let memory = Self::allocate(Home::Host, len)?;
        unsafe { memory.data.write_bytes(0, len) };
        Ok(memory)
    }

    /// Allocates `len` elements on a GPU.
    pub fn device(ordinal: i32, len: usize) -> Result<Self> {
        Self::allocate(Home::Device(ordinal), len)
    }

    fn allocate(home: Home, len: usize) -> Result<Self> {
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes > 0);
        let bytes = bytes.ok_or_else(|| Error::invalid(format!("cannot allocate {len} elements")))?;
        let ((kind, device), mut data) = (home.raw(), null_mut());
        check(unsafe { sys::tutti_mem_alloc(kind, device, bytes, &mut data) })?;
        Ok(Self { data: data.cast(), len, on_host: home == Home::Host })
    }

    /// Its number of elements.
    #[allow(clippy::len_without_is_empty)] // It never is.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Its address, which the CPU must not follow if it is on a GPU.
    pub fn as_ptr(&self) -> *const T {
        self.data
    }

    /// Likewise, for writing.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.data
    }

    /// Its elements, unless they are on a GPU.
    pub fn as_slice(&self) -> Option<&[T]> {
        self.on_host.then(|| unsafe { std::slice::from_raw_parts(self.data, self.len) })
    }

    /// Likewise, for writing.
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        self.on_host.then(|| unsafe { std::slice::from_raw_parts_mut(self.data, self.len) })
    }
}

impl<T> Drop for Memory<T> {
    fn drop(&mut self) {
        unsafe { sys::tutti_mem_free(self.data.cast()) };
    }
}

/// Memory that peers read and write in place, during calls that name it with [`Call::windows`](crate::Call::windows).
pub struct Window<'comm> {
    pub(crate) raw: *mut sys::tutti_window_t,
    comm: PhantomData<&'comm Comm>,
}

impl<'comm> Window<'comm> {
    /// Collective and blocking. The library keeps the memory's pages for as long as the window.
    pub fn register<T: Element>(comm: &'comm Comm, memory: &Memory<T>) -> Result<Self> {
        let (bytes, mut raw) = (memory.len * size_of::<T>(), null_mut());
        check(unsafe { sys::tutti_window_register(comm.raw(), memory.data.cast(), bytes, &mut raw) })?;
        Ok(Self { raw, comm: PhantomData })
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        unsafe { sys::tutti_window_deregister(self.raw) };
    }
}
