//! Jobs that last: recovery, growth and stragglers.
use crate::error::{c_int, check};
use crate::{sys, Comm, Config, Id, Monitor, Request, Result, Scope};
use std::ptr::{null, null_mut};
use std::time::Duration;

/// A rank that is always late.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Straggler {
    /// In the communicator that was asked.
    pub rank: usize,
    /// In its first communicator, by which `tutti status` and errors name it.
    pub job_rank: usize,
    /// On its own machine.
    pub process_id: u32,
    /// How long a rank typically waits for it, each time.
    pub late_by: Duration,
    /// The part of their time that the ranks behind it lose, from 0 to 1.
    pub lost_share: f64,
}

impl Comm {
    /// Agrees with the other survivors on who is lost, and makes a communicator of them in their old order.
    pub fn recover(&self, config: &Config) -> Result<Self> {
        let mut raw = null_mut();
        config.pass(|config| unsafe { sys::tutti_comm_recover(self.raw(), config, &mut raw) })?;
        Self::adopt(raw)
    }

    /// Collective: how many newcomers wait in the job's lobby, alike on all ranks. It never waits for a newcomer.
    pub fn newcomers(&self) -> Result<usize> {
        let mut count = 0;
        check(unsafe { sys::tutti_comm_newcomers(self.raw(), &mut count, null_mut()) })?;
        Ok(count as usize)
    }

    /// Collective: makes a communicator of these ranks and `count` newcomers after them. Those pass `id` to
    /// [`Comm::new`]; if no rank gives one, they come from the lobby.
    pub fn grow(&self, id: Option<&Id>, count: usize, config: &Config) -> Result<Self> {
        let (id, mut raw) = (id.map(|id| sys::tutti_id_t { bytes: id.0 }), null_mut());
        let id = id.as_ref().map_or(null(), |id| id as *const _);
        config.pass(|config| unsafe { sys::tutti_comm_grow(self.raw(), id, c_int(count), config, &mut raw) })?;
        Self::adopt(raw)
    }
}

impl<'env> Scope<'env> {
    /// Starts [`Comm::newcomers`], which then waits for no other rank either.
    pub fn newcomers(&self, comm: &'env Comm, count: &'env mut u32) -> Result<Request<'_>> {
        self.track(|request| {
            check(unsafe { sys::tutti_comm_newcomers(comm.raw(), (count as *mut u32).cast(), request) })
        })
    }
}

impl Monitor {
    /// The ranks that are always late, the worst first. It is no collective. The other ranks' libraries have `timeout`
    /// to answer, or by default 5 seconds.
    pub fn stragglers(&self, timeout: Option<Duration>) -> Result<Vec<Straggler>> {
        let milliseconds = timeout.map_or(0, |limit| limit.as_millis().clamp(1, i32::MAX as u128) as i32);
        let (mut found, mut count) = (Vec::new(), 8);
        while count as usize > found.len() {
            found.resize(2 * count as usize, sys::tutti_straggler_t::default());
            let (first, capacity) = (found.as_mut_ptr(), c_int(found.len()));
            check(unsafe { sys::tutti_comm_stragglers(self.raw(), milliseconds, first, capacity, &mut count) })?;
        }
        let convert = |raw: &sys::tutti_straggler_t| Straggler {
            rank: raw.rank as usize,
            job_rank: raw.job_rank as usize,
            process_id: raw.process_id as u32,
            late_by: Duration::from_secs_f64(raw.late_milliseconds / 1000.0),
            lost_share: raw.lost_share,
        };
        Ok(found[..count as usize].iter().map(convert).collect())
    }
}
