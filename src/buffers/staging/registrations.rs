//! Calls a staging pool's visitor, and keeps the token of each region.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::system::{self, Origin};
use super::{Visitor, memlock};
use crate::os::Mutex;
use crate::sub_allocator;
use crate::types::{Cause, Region};

/// Orders the placing of regions and the pinning of their pages, since addresses are reused.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[cfg(feature = "io-uring")]
pub(super) struct Moment(u64);

#[cfg(feature = "io-uring")]
impl Moment {
    pub(super) fn now() -> Self {
        use std::sync::atomic::{AtomicU64, Ordering::AcqRel};

        // AcqRel, with itself: what came before one moment is seen after any later one.
        static CLOCK: AtomicU64 = AtomicU64::new(0);
        Self(CLOCK.fetch_add(1, AcqRel))
    }
}

pub(super) struct Registration<T> {
    pub(super) region: Region,
    /// From then on the region has had the same pages.
    #[cfg(feature = "io-uring")]
    pub(super) placed: Moment,
    pub(super) token: T,
}

/// A pool's registrations by the address of their region.
pub(super) struct Table<T>(Mutex<BTreeMap<usize, Arc<Registration<T>>>>);

impl<T> Table<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// For the address of a live block.
    pub(super) fn find(&self, address: usize) -> Arc<Registration<T>> {
        let below =
            |table: &mut BTreeMap<_, _>| Some(Arc::clone(table.range(..=address).next_back()?.1));
        self.0.with(below).expect("a region is registered while it has a live block")
    }
}

pub(super) struct Registrar<V: Visitor> {
    /// `None` only while this is dropped.
    pub(super) parts: Option<(Arc<Table<V::Token>>, V)>,
    pub(super) origin: Origin,
    pub(super) wipe_on_fork: bool,
}

impl<V: Visitor> Registrar<V> {
    /// Nothing in a forked child, which shares the parent's rings and devices.
    fn parts(&self) -> Option<&(Arc<Table<V::Token>>, V)> {
        self.parts.as_ref().filter(|_| self.origin.is_this_process())
    }
}

impl<V: Visitor> sub_allocator::Visitor for Registrar<V> {
    fn on_alloc(&self, region: Region) -> io::Result<()> {
        let (table, visitor) = self.parts().ok_or(io::ErrorKind::PermissionDenied)?;
        if self.wipe_on_fork {
            system::wipe_on_fork(region)?;
        }
        let registration = Arc::new(Registration {
            region,
            #[cfg(feature = "io-uring")]
            placed: Moment::now(),
            token: visitor.register(region).map_err(|error| memlock::explain(error, region))?,
        });
        table.0.with(|table| table.insert(region.address, registration));
        Ok(())
    }

    fn on_free(&self, region: Region) {
        let Some((table, visitor)) = self.parts() else { return };
        let registration = table.0.with(|table| table.remove(&region.address));
        // A buffer lets go of its registration before its block, so this is the last owner.
        if let Some(registration) = registration.and_then(Arc::into_inner) {
            visitor.unregister(region, registration.token);
        }
    }

    fn cause_of(&self, error: &io::Error) -> Cause {
        match error.kind() {
            _ if !self.origin.is_this_process() => Cause::Forked,
            io::ErrorKind::QuotaExceeded if memlock::is_cause_of(error) => Cause::MemoryLock,
            io::ErrorKind::QuotaExceeded => Cause::StagingFull,
            io::ErrorKind::FileTooLarge => Cause::TooLarge,
            _ => Cause::Visitor,
        }
    }
}

/// A token's or a visitor's destructor may unregister too, so a forked child runs neither.
impl<V: Visitor> Drop for Registrar<V> {
    fn drop(&mut self) {
        if !self.origin.is_this_process() {
            std::mem::forget(self.parts.take());
        }
    }
}
