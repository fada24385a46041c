use crate::error::{c_int, check, text};
use crate::request::wait_for;
use crate::{sys, Call, Config, Element, Error, Home, Result, Stream};
use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;

/// Names one meeting of ranks. It holds a secret: send it only to the job's ranks.
#[derive(Clone, Copy)]
pub struct Id(pub [u8; 128]);

impl Id {
    /// Opens a meeting point in this process, which must live until every rank has joined.
    pub fn new(config: &Config) -> Result<Self> {
        let mut id = sys::tutti_id_t::default();
        config.pass(|config| unsafe { sys::tutti_id_create_with(config, &mut id) })?;
        Ok(Self(id.bytes))
    }
}

/// How a collective was run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallInfo {
    /// "module/variant".
    pub algorithm: String,
    /// The kernel's entry name; empty on the host.
    pub kernel: String,
    /// Parallel channels.
    pub channels: u32,
}

struct Handle(*mut sys::tutti_comm_t);

// SAFETY: other threads reach a handle only through `Monitor`, whose calls any thread may make.
unsafe impl Send for Handle {}
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        unsafe { sys::tutti_comm_destroy(self.0) };
    }
}

/// Watches or aborts a communicator from any thread. It keeps the communicator alive.
#[derive(Clone)]
pub struct Monitor(Arc<Handle>);

impl Monitor {
    /// The communicator's first failure, if any. It never blocks.
    pub fn status(&self) -> Result<()> {
        let mut message = [0; 2048];
        match unsafe { sys::tutti_comm_status(self.0 .0, message.as_mut_ptr(), message.len()) } {
            sys::TUTTI_OK => Ok(()),
            status => Err(Error { status, message: unsafe { text(message.as_ptr()) } }),
        }
    }

    /// Fails the communicator on every rank, which ends its waits and kernels.
    pub fn abort(&self) -> Result<()> {
        check(unsafe { sys::tutti_comm_abort(self.0 .0) })
    }

    pub(crate) fn raw(&self) -> *mut sys::tutti_comm_t {
        self.0 .0
    }
}

/// One rank's end of a communicator. It is `Send` but not `Sync`, which serialises its calls.
pub struct Comm {
    monitor: Monitor,
    rank: usize,
    size: usize,
    not_sync: PhantomData<Cell<()>>,
}

impl Comm {
    /// Joins the `size` ranks that hold `id`.
    pub fn new(id: &Id, rank: usize, size: usize, config: &Config) -> Result<Self> {
        let (id, mut raw) = (sys::tutti_id_t { bytes: id.0 }, null_mut());
        config.pass(|config| unsafe { sys::tutti_comm_create(&id, c_int(rank), c_int(size), config, &mut raw) })?;
        Self::adopt(raw)
    }

    /// Joins the job of `tutti run`, mpirun, srun or torchrun. Without a launcher there is one rank. With the setting
    /// `TUTTI_NEWCOMER` it waits until a running job takes it in.
    pub fn from_env(config: &Config) -> Result<Self> {
        let mut raw = null_mut();
        config.pass(|config| unsafe { sys::tutti_comm_create_from_env(config, &mut raw) })?;
        Self::adopt(raw)
    }

    /// Collective: ranks with one `color` form a new communicator, ordered by `key` and then by rank.
    pub fn split(&self, color: Option<u16>, key: i32, config: &Config) -> Result<Option<Self>> {
        let (raw_color, mut raw) = (color.map_or(sys::TUTTI_NO_COLOR, i32::from), null_mut());
        config.pass(|config| unsafe { sys::tutti_comm_split(self.raw(), raw_color, key, config, &mut raw) })?;
        color.map(|_| Self::adopt(raw)).transpose()
    }

    /// Makes a communicator of all ranks but `lost`. Every survivor calls it with the same list.
    pub fn shrink(&self, lost: &[usize], config: &Config) -> Result<Self> {
        let (lost, mut raw) = (lost.iter().copied().map(c_int).collect::<Vec<_>>(), null_mut());
        let count = c_int(lost.len());
        config.pass(|config| unsafe { sys::tutti_comm_shrink(self.raw(), lost.as_ptr(), count, config, &mut raw) })?;
        Self::adopt(raw)
    }

    pub(crate) fn adopt(raw: *mut sys::tutti_comm_t) -> Result<Self> {
        let comm = Self { monitor: Monitor(Arc::new(Handle(raw))), rank: 0, size: 0, not_sync: PhantomData };
        let info = comm.info()?;
        Ok(Self { rank: info.rank as usize, size: info.size as usize, ..comm })
    }

    /// This rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Ranks in all.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Where this rank does its work.
    pub fn home(&self) -> Result<Home> {
        let info = self.info()?;
        Ok(if info.home == sys::TUTTI_HOME_DEVICE { Home::Device(info.device) } else { Home::Host })
    }

    /// Memory use, traffic and other facts.
    pub fn info(&self) -> Result<sys::tutti_comm_info_t> {
        let mut info = Default::default();
        check(unsafe { sys::tutti_comm_info(self.raw(), &mut info) })?;
        Ok(info)
    }

    /// Describes this rank's latest collective.
    pub fn last_call(&self) -> Result<CallInfo> {
        let mut info = sys::tutti_call_info_t::default();
        check(unsafe { sys::tutti_comm_last_call(self.raw(), &mut info) })?;
        let (algorithm, kernel) = unsafe { (text(info.algorithm.as_ptr()), text(info.kernel.as_ptr())) };
        Ok(CallInfo { algorithm, kernel, channels: info.channels })
    }

    /// The ranks that this one knows to be dead or unreachable.
    pub fn lost_ranks(&self) -> Result<Vec<usize>> {
        let (mut lost, mut count) = (vec![0; self.size], 0);
        check(unsafe { sys::tutti_comm_lost_ranks(self.raw(), lost.as_mut_ptr(), c_int(self.size), &mut count) })?;
        Ok(lost[..count as usize].iter().map(|&rank| rank as usize).collect())
    }

    /// Status and abort. Clone it for another thread.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Runs a call and returns when its result is there, also if it is on a stream.
    pub fn run<T: Element>(&self, call: Call<'_, T>) -> Result<()> {
        if !call.has_stream() {
            return unsafe { call.issue(self, null_mut(), null_mut()) };
        }
        let mut request = null_mut();
        unsafe { call.issue(self, null_mut(), &mut request).and_then(|()| wait_for(request)) }
    }

    /// Puts a call on a stream and returns. It may be captured in a CUDA graph.
    ///
    /// # Safety
    /// The borrows end here, so the caller keeps the buffers alive and untouched until the stream has run the call.
    pub unsafe fn enqueue<T: Element>(&self, call: Call<'_, T>, stream: Stream) -> Result<()> {
        call.on_stream(stream).issue(self, null_mut(), null_mut())
    }

    /// Waits for every call that this rank has started.
    pub fn flush(&self) -> Result<()> {
        check(unsafe { sys::tutti_comm_flush(self.raw()) })
    }

    /// The C handle, for the functions in [`sys`].
    pub fn raw(&self) -> *mut sys::tutti_comm_t {
        self.monitor.raw()
    }
}
