//! One account's record, and how long it lasts.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::figures::NodeShare;
use super::limits::Limit;
use super::table;
use super::wakers::Wakers;
use crate::os::StaticRef;
use crate::stats::{AccountName, AccountRow};

/// From an account to its root, both included.
pub(crate) const MOST_LEVELS: usize = 32;
/// A block can be credited before its thread has posted the charge. This outweighs all that threads
/// can have unposted, so `holds` never passes through zero while a handle lives.
const HOLD: u64 = 1 << 40;

/// All but the two counts is Relaxed: it is set before the first handle exists, or is a figure.
#[repr(align(64))]
pub(crate) struct Record {
    /// Its own blocks' bytes, and a `HOLD` for each child, each pin, and all its handles together.
    /// Whoever brings it to zero recycles the record; AcqRel orders all earlier use before that.
    pub(super) holds: AtomicU64,
    /// Users' handles, threads inside it, and children that have handles. Ordered likewise.
    pub(super) handles: AtomicUsize,
    /// Its children and its open tabs. Without any, what has been posted is all there is.
    pub(super) dependants: AtomicU32,
    /// How often the record has been recycled, which tells a stale reference from a good one.
    pub(super) generation: AtomicU32,
    /// Whether one of its handles is a C program's.
    #[cfg(numapool_c)]
    pub(super) is_lent: std::sync::atomic::AtomicBool,
    id: u32,
    pub(super) parent: StaticRef<Record>,
    /// Belongs to whoever has the lock on the free records.
    pub(super) next_free: StaticRef<Record>,
    /// The name, and the live and peak bytes of all nodes together.
    pub(super) row: AccountRow,
    pub(super) first_share: NodeShare,
    pub(super) limit: Limit,
    pub(super) wakers: Wakers,
}

impl Record {
    pub(super) fn new(id: u32, row: AccountRow) -> Self {
        Self {
            holds: AtomicU64::new(0),
            handles: AtomicUsize::new(0),
            dependants: AtomicU32::new(0),
            generation: AtomicU32::new(0),
            #[cfg(numapool_c)]
            is_lent: false.into(),
            id,
            parent: StaticRef::empty(),
            next_free: StaticRef::empty(),
            row,
            first_share: NodeShare::new(),
            limit: Limit::new(),
            wakers: Wakers::default(),
        }
    }

    /// Never zero.
    #[inline]
    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    pub(crate) fn name(&self) -> AccountName {
        self.row.name()
    }

    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }

    /// This account, then its parent, and so on. It ends even if records are recycled meanwhile.
    #[inline]
    pub(crate) fn lineage(&'static self) -> impl Iterator<Item = &'static Self> {
        std::iter::successors(Some(self), |account| account.parent.get()).take(MOST_LEVELS)
    }

    /// Whether some thread may have charges or credits for it that are not posted yet.
    pub(crate) fn may_have_tabs(&self) -> bool {
        self.dependants.load(Relaxed) > 0
    }

    pub(crate) fn count_tab(&self, change: i32) {
        self.dependants.fetch_add(change.cast_unsigned(), Relaxed);
    }

    pub(super) const FIRST_HOLD: u64 = HOLD;

    /// Something else must keep the record meanwhile.
    pub(crate) fn hold(&self) {
        self.holds.fetch_add(HOLD, Relaxed);
    }

    /// For a record that may be free. AcqRel pairs with the Release that opened it.
    #[cfg(numapool_c)]
    pub(super) fn try_hold(&self) -> bool {
        self.holds.try_update(AcqRel, Relaxed, |holds| (holds != 0).then_some(holds + HOLD)).is_ok()
    }

    pub(crate) fn let_go(&'static self) {
        self.change_holds(-HOLD.cast_signed());
    }

    /// After this the record may be another account's.
    #[inline]
    pub(super) fn change_holds(&'static self, change: i64) {
        if self.holds.fetch_add(change.cast_unsigned(), AcqRel).wrapping_add_signed(change) == 0 {
            self.recycle();
        }
    }

    fn recycle(&'static self) {
        let mut next = Some(self);
        while let Some(account) = next {
            let parent = account.parent.get();
            account.generation.store(account.generation.load(Relaxed).wrapping_add(1), Relaxed);
            account.row.close();
            table::give_back(account);
            next = parent.filter(|parent| {
                parent.dependants.fetch_sub(1, Relaxed);
                parent.holds.fetch_sub(HOLD, AcqRel) == HOLD
            });
        }
    }
}
