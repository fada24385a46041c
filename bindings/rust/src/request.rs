use crate::error::check;
use crate::{sys, Call, Comm, Element, Result};
use std::cell::RefCell;
use std::collections::HashSet;
use std::marker::PhantomData;
use std::ptr::null_mut;

pub(crate) unsafe fn wait_for(request: *mut sys::tutti_request_t) -> Result<()> {
    check(sys::tutti_request_wait(request))
}

/// Calls that start together. They may span communicators and streams. Dropping a group starts none of them.
#[must_use = "a group does nothing until it is run, submitted or enqueued"]
pub struct Group<'a> {
    raw: *mut sys::tutti_group_t,
    // Invariant, so that adding a call cannot shorten it unseen.
    borrows: PhantomData<&'a mut &'a ()>,
}

impl<'a> Group<'a> {
    /// An empty group.
    pub fn new() -> Result<Self> {
        let mut raw = null_mut();
        check(unsafe { sys::tutti_group_create(&mut raw) })?;
        Ok(Self { raw, borrows: PhantomData })
    }

    /// Records a call.
    pub fn add<T: Element>(&mut self, comm: &'a Comm, call: Call<'a, T>) -> Result<()> {
        unsafe { call.issue(comm, self.raw, null_mut()) }
    }

    /// Starts the calls and waits for all of them.
    pub fn run(self) -> Result<()> {
        let mut request = null_mut();
        unsafe { self.submit(&mut request).and_then(|()| wait_for(request)) }
    }

    /// Starts the calls, and waits only for those that have no stream.
    ///
    /// # Safety
    /// As for [`Comm::enqueue`].
    pub unsafe fn enqueue(self) -> Result<()> {
        self.submit(null_mut())
    }

    unsafe fn submit(mut self, request: *mut *mut sys::tutti_request_t) -> Result<()> {
        check(sys::tutti_group_submit(std::mem::replace(&mut self.raw, null_mut()), request))
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        unsafe { sys::tutti_group_discard(self.raw) };
    }
}

/// The requests of a scope that nobody has waited for.
#[derive(Default)]
struct Pending(RefCell<HashSet<*mut sys::tutti_request_t>>);

impl Pending {
    fn wait_for_all(&self) -> Result<()> {
        let outcomes: Vec<_> = self.0.take().into_iter().map(|request| unsafe { wait_for(request) }).collect();
        outcomes.into_iter().collect()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        // Only a panic leaves any here, and it outranks their errors.
        let _ = self.wait_for_all();
    }
}

/// Starts calls that borrow their buffers until the end of [`scope`].
pub struct Scope<'env> {
    pending: Pending,
    borrows: PhantomData<&'env mut &'env ()>,
}

/// Runs `body`, and then waits for the requests that it left, even if it panicked or leaked them. That is what makes
/// their borrows sound. The first error is returned.
///
/// A buffer cannot be touched while a request may use it:
/// ```compile_fail,E0506
/// # let comm = tutti::Comm::from_env(&tutti::Config::new()).unwrap();
/// let mut data = [1, 2, 3];
/// tutti::scope(|scope| {
///     std::mem::forget(scope.start(&comm, tutti::broadcast(&mut data, 0))?);
///     data[0] = 4;
///     Ok(())
/// });
/// ```
/// Nor can it go first:
/// ```compile_fail,E0597
/// # let comm = tutti::Comm::from_env(&tutti::Config::new()).unwrap();
/// tutti::scope(|scope| {
///     let mut data = [1, 2, 3];
///     scope.start(&comm, tutti::broadcast(&mut data, 0))?;
///     Ok(())
/// });
/// ```
pub fn scope<'env, R>(body: impl FnOnce(&Scope<'env>) -> Result<R>) -> Result<R> {
    let scope = Scope { pending: Pending::default(), borrows: PhantomData };
    let result = body(&scope);
    let left = scope.pending.wait_for_all();
    result.and_then(|value| left.map(|()| value))
}

impl<'env> Scope<'env> {
    /// Starts a call, which progresses by itself.
    pub fn start<T: Element>(&self, comm: &'env Comm, call: Call<'env, T>) -> Result<Request<'_>> {
        self.track(|request| unsafe { call.issue(comm, null_mut(), request) })
    }

    /// Starts a group's calls.
    pub fn submit(&self, group: Group<'env>) -> Result<Request<'_>> {
        self.track(|request| unsafe { group.submit(request) })
    }

    pub(crate) fn track(
        &self,
        start: impl FnOnce(&mut *mut sys::tutti_request_t) -> Result<()>,
    ) -> Result<Request<'_>> {
        let mut raw = null_mut();
        start(&mut raw)?;
        self.pending.0.borrow_mut().insert(raw);
        Ok(Request { raw, pending: &self.pending })
    }
}

/// A call or group that is under way. If it is dropped, its scope waits for it.
pub struct Request<'scope> {
    raw: *mut sys::tutti_request_t,
    pending: &'scope Pending,
}

impl Request<'_> {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        unsafe { sys::tutti_request_test(self.raw) != sys::TUTTI_IN_PROGRESS }
    }

    /// Waits for the outcome.
    pub fn wait(self) -> Result<()> {
        self.pending.0.borrow_mut().remove(&self.raw);
        unsafe { wait_for(self.raw) }
    }
}
