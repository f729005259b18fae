//! The visitor that registers regions as io_uring's fixed buffers.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::{fmt, io};

use parking_lot::Mutex;

use super::Visitor;
use super::memlock::Exceeded;
use super::registrations::{Moment, Registration};
use super::system::{Origin, buffer_table};
use crate::types::{Error, ErrorKind, GIB, Region};

/// The kernel's bound on one fixed buffer.
const LARGEST_REGION: usize = GIB;

/// A region's place in a ring's table of fixed buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(pub(super) u16);

impl Slot {
    /// The `buf_index` of a fixed read or write.
    pub fn index(self) -> u16 {
        self.0
    }
}

/// Registers each region in a slot of one ring's table of fixed buffers. Needs Linux 5.19.
///
/// Clones share the table, so several pools can serve one ring. The kernel counts the regions of
/// all of a user's processes against `RLIMIT_MEMLOCK`, and takes none of more than 1 GiB.
#[derive(Clone)]
pub struct FixedBuffers(Arc<Table>);

struct Table {
    ring: OwnedFd,
    origin: Origin,
    size: u16,
    slots: Mutex<Slots>,
}

struct Slots {
    vacant: Vec<Slot>,
    /// Each with the moment just before its pages were pinned.
    taken: HashMap<Region, (Slot, Moment)>,
}

impl FixedBuffers {
    /// The largest table that the kernel allows.
    pub const MOST_SLOTS: u16 = 1 << 14;

    /// Gives a ring of your own an empty table of `slots` buffers, one for each region to come. It
    /// must have no table yet, and is kept open for as long as the visitor exists.
    ///
    /// Keep each buffer alive and untouched until its I/O completes. A ring with a single issuer
    /// lets no other thread register or unregister.
    pub fn new(ring: impl AsFd, slots: u16) -> Result<Self, Error> {
        if !(1..=Self::MOST_SLOTS).contains(&slots) {
            let expected = format_args!("a number of slots; give 1 to {}", Self::MOST_SLOTS);
            return Err(Error::invalid(&slots.to_string(), expected));
        }
        let create = |ring: OwnedFd| buffer_table::create(ring.as_fd(), slots).map(|()| ring);
        let ring = ring.as_fd().try_clone_to_owned().and_then(create).map_err(creation_error)?;
        let vacant = (0..slots).rev().map(Slot).collect();
        let all = Mutex::new(Slots { vacant, taken: HashMap::new() });
        Ok(Self(Arc::new(Table { ring, origin: Origin::here(), size: slots, slots: all })))
    }

    /// Fails in a forked child, which shares the ring with its parent.
    pub(super) fn check_process(&self) -> io::Result<()> {
        let message = "the ring belongs to the parent process; make another after the fork";
        match self.0.origin.is_this_process() {
            true => Ok(()),
            false => Err(io::Error::new(io::ErrorKind::PermissionDenied, message)),
        }
    }

    /// A slot that was filled before the region was placed has other pages, which may be anyone's.
    pub(super) fn slot_of<T>(&self, registration: &Registration<T>) -> Option<Slot> {
        let (slot, pinned) = *self.0.slots.lock().taken.get(&registration.region)?;
        (pinned > registration.placed).then_some(slot)
    }

    fn vacate(&self, slot: Slot) {
        // If this is refused, the old pages stay pinned until the slot is filled again.
        let _ = buffer_table::set(self.0.ring.as_fd(), slot.0, None);
        self.0.slots.lock().vacant.push(slot);
    }

    fn take_vacant_slot(&self) -> io::Result<Slot> {
        self.0.slots.lock().vacant.pop().ok_or_else(|| {
            let message = format!(
                "all {} slots for the ring's fixed buffers are taken; give it a larger table",
                self.0.size
            );
            io::Error::new(io::ErrorKind::QuotaExceeded, message)
        })
    }
}

impl Visitor for FixedBuffers {
    type Token = Slot;

    fn register(&self, region: Region) -> io::Result<Slot> {
        self.check_process()?;
        if region.bytes > LARGEST_REGION {
            let message = "io_uring takes no fixed buffer of more than 1 GiB; use several";
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        let (slot, pinned) = (self.take_vacant_slot()?, Moment::now());
        if let Err(error) = buffer_table::set(self.0.ring.as_fd(), slot.0, Some(region)) {
            self.0.slots.lock().vacant.push(slot);
            return Err(registration_error(error, region));
        }
        let replaced = self.0.slots.lock().taken.insert(region, (slot, pinned));
        if let Some((stale, _)) = replaced {
            self.vacate(stale);
        }
        Ok(slot)
    }

    fn unregister(&self, region: Region, slot: Slot) {
        if self.check_process().is_err() {
            return;
        }
        let mut slots = self.0.slots.lock();
        if slots.taken.get(&region).is_some_and(|&(taken, _)| taken == slot) {
            slots.taken.remove(&region);
            drop(slots);
            self.vacate(slot);
        }
    }
}

fn creation_error(error: io::Error) -> Error {
    let remedy = match error.raw_os_error() {
        Some(libc::EBUSY) => "; it has one already, so clone the visitor that made it",
        Some(libc::EINVAL) => "; a table that can grow needs Linux 5.19",
        Some(libc::EOPNOTSUPP) => "; pass the descriptor of an io_uring",
        _ => "",
    };
    let message = format!("cannot give the ring a table of fixed buffers: {error}{remedy}");
    Error::new(ErrorKind::System, message)
}

fn registration_error(error: io::Error, region: Region) -> io::Error {
    let remedy = match (error.raw_os_error(), Exceeded::by("io_uring", region.bytes)) {
        (Some(libc::ENOMEM), Some(exceeded)) => return exceeded.into(),
        (Some(libc::EEXIST), _) => "; the ring has a single issuer, so reserve on that thread",
        _ => "",
    };
    io::Error::new(error.kind(), format!("io_uring refused a fixed buffer: {error}{remedy}"))
}

impl fmt::Debug for FixedBuffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FixedBuffers").field("slots", &self.0.size).finish_non_exhaustive()
    }
}
