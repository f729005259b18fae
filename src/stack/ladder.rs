//! The ladder: what is tried, in order, for a request that finds no room. After each remedy that
//! finds something the request is made again. Blocks, staged buffers and big buffers all come here.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::pressure;
use crate::os::process;
use crate::pool::{Effort, Pool, Purge, Thread, all_pools};
use crate::types::{Cause, Refusal};

/// From the cheapest to the most disturbing.
#[derive(Clone, Copy)]
enum Rung {
    /// Flush this thread's cache.
    OwnCache,
    /// Decommit free spans that are too small for the request, so that it can have new pages.
    OwnIdle,
    /// Decommit what idles in the pools that compete for the same room.
    RivalsIdle,
    /// Flush every thread's cache, here and in those pools.
    AllCaches,
    /// Take room to register from staging pools on other nodes, one at a time.
    DistantStaging,
    /// Let other threads finish commits and decommits that may leave room.
    InTransit,
    /// Ask the program to evict.
    Callbacks,
}

/// Each rung, the effort that it takes, and how often one request may use it. The counts bound the
/// work when busy threads keep taking what was reclaimed.
const RUNGS: [(Rung, Effort, u16); 7] = [
    (Rung::OwnCache, Effort::Trade, 1),
    (Rung::OwnIdle, Effort::Trade, 32),
    (Rung::RivalsIdle, Effort::Trade, 8),
    (Rung::AllCaches, Effort::Reclaim, 4),
    (Rung::DistantStaging, Effort::Reclaim, u16::MAX),
    // 200 ms of naps: a bound, because visitors run in that time.
    (Rung::InTransit, Effort::Trade, 2000),
    (Rung::Callbacks, Effort::Reclaim, 8),
];
const TRANSIT_NAP: Duration = Duration::from_micros(100);
/// A staging region that has been free for less is taken to be in use.
const UNUSED_MILLIS: u32 = 1000;

/// Makes the request again after each remedy, until it succeeds or none is left. A refusal comes
/// with the index of the ladder whose pool refused, since a big buffer has one for each node.
pub(crate) fn climb<T>(
    ladders: &mut [Ladder],
    thread: &Thread,
    mut refused: (usize, Refusal),
    mut attempt: impl FnMut() -> Result<T, (usize, Refusal)>,
) -> Result<T, (usize, Refusal)> {
    while ladders[refused.0].make_room(thread, refused.1.cause) {
        match attempt() {
            Ok(granted) => return Ok(granted),
            Err(again) => refused = again,
        }
    }
    Err(refused)
}

/// One request's progress up the ladder of one pool.
pub(crate) struct Ladder {
    pool: &'static Pool,
    /// What the caller asked for.
    size: usize,
    /// What the pool must grow by for that.
    needed: usize,
    effort: Effort,
    /// Whether it is for a mapping of its own, which no free span can serve.
    is_direct: bool,
    uses_left: [u16; RUNGS.len()],
    /// Before the last try: the pool's dirty bytes, and whether memory was in transit.
    before: Option<(usize, bool)>,
    has_taken_from_afar: bool,
    /// The pool's `took_in_vain` as this request first found it.
    was_in_vain: Option<bool>,
}

impl Ladder {
    pub(crate) fn new(pool: &'static Pool, size: usize, needed: usize, effort: Effort) -> Self {
        let uses_left = Self::all_uses(effort);
        Self {
            pool,
            size,
            needed,
            effort,
            is_direct: false,
            uses_left,
            before: None,
            has_taken_from_afar: false,
            was_in_vain: None,
        }
    }

    /// For memory past the page heap, before its first try.
    pub(crate) fn for_direct(pool: &'static Pool, thread: &Thread, bytes: usize) -> Self {
        let mut ladder = Self { is_direct: true, ..Self::new(pool, bytes, bytes, Effort::Reclaim) };
        ladder.look(thread);
        ladder
    }

    fn all_uses(effort: Effort) -> [u16; RUNGS.len()] {
        RUNGS.map(|(_, least, uses)| if effort >= least { uses } else { 0 })
    }

    /// Returns whether another try could succeed.
    fn make_room(&mut self, thread: &Thread, cause: Cause) -> bool {
        if !cause.is_shortage() || cause == Cause::Queued {
            return false;
        }
        if std::mem::take(&mut self.has_taken_from_afar) {
            self.pool.took_in_vain.store(true, Relaxed);
        }
        let has_helped = RUNGS.iter().any(|&(rung, ..)| {
            let Some(uses_left) = self.uses_left[rung as usize].checked_sub(1) else {
                return false;
            };
            self.uses_left[rung as usize] = uses_left;
            let has_helped = self.apply(rung, thread, cause);
            // Idle memory is cheap to look for, and the later rungs produce more of it.
            let is_cheap = matches!(rung, Rung::OwnIdle | Rung::RivalsIdle | Rung::InTransit);
            if !has_helped {
                self.uses_left[rung as usize] = if is_cheap { uses_left + 1 } else { 0 };
            }
            has_helped
        });
        self.look(thread);
        has_helped
    }

    /// Notes the pool's state before a try. Without that, a refusal always gets a second try.
    fn look(&mut self, thread: &Thread) {
        self.before = Some((self.pool.dirty_bytes(), self.is_memory_in_transit(thread)));
    }

    fn apply(&mut self, rung: Rung, thread: &Thread, cause: Cause) -> bool {
        let pool = self.pool;
        match rung {
            Rung::OwnCache => thread.flush_cache(pool),
            Rung::OwnIdle if self.is_direct => pool.release_idle(thread),
            Rung::OwnIdle => match cause {
                Cause::Limit
                    if pool.budget().root_room().saturating_add(pool.dirty_bytes())
                        < self.needed =>
                {
                    false
                }
                Cause::AddressSpace | Cause::MemoryLock => pool.release_idle(thread),
                _ => pool.purge(thread, Purge::AtLeast(self.needed)) > 0,
            },
            Rung::RivalsIdle => {
                // Another node's visitors would run inside a call that their owner knows nothing of.
                let may_release = |rival: &&Pool| {
                    (rival.budget().has_same_root(pool.budget()) || !rival.may_have_visitors())
                        && !thread.is_calling_out(rival)
                };
                self.rivals(cause)
                    .filter(may_release)
                    .fold(false, |any, it| it.release_idle(thread) | any)
            }
            Rung::AllCaches => {
                let pools = self.rivals(cause).chain([pool]);
                pools.fold(false, |any, it| it.empty_caches(thread) | any)
            }
            Rung::DistantStaging => {
                self.lacks_shared_registration(cause) && self.take_from_afar(thread)
            }
            Rung::InTransit => {
                // With no earlier reading to compare, try once more: another thread may have freed.
                let Some((dirty_bytes, was_in_transit)) = self.before else { return true };
                let is_in_transit = was_in_transit || self.is_memory_in_transit(thread);
                if is_in_transit {
                    process::nap(TRANSIT_NAP);
                }
                is_in_transit || pool.dirty_bytes() > dirty_bytes
            }
            Rung::Callbacks if pool.is_staging() && cause.limits_registration() => false,
            Rung::Callbacks => {
                let Some(has_freed) = pressure::report_shortage(pool, thread, self.size) else {
                    return false;
                };
                // What they freed is now on the lower rungs. If that is in too small pieces they
                // are asked again, but only as long as they find something.
                let again = if has_freed { self.uses_left[rung as usize] } else { 0 };
                self.uses_left = Self::all_uses(self.effort);
                self.uses_left[rung as usize] = again;
                true
            }
        }
    }

    /// The other open pools whose memory could end this kind of shortage.
    fn rivals(&self, cause: Cause) -> impl Iterator<Item = &'static Pool> + use<> {
        let (pool, could_share) = (self.pool, self.lacks_shared_registration(cause));
        all_pools().filter(move |&other| {
            let is_family = other.budget().has_same_root(pool.budget());
            let competes = match cause {
                _ if pool.is_staging() && cause.limits_registration() => {
                    could_share && is_family && other.is_staging()
                }
                // Memory that is not placed can be on any node.
                Cause::NodeFull => {
                    other.node() == pool.node()
                        || [pool, other].iter().any(|it| it.source().policy().is_none())
                }
                _ => cause.is_process_wide() || is_family,
            };
            let is_same_machine = ptr::eq(pool.source().bookings(), other.source().bookings());
            competes && is_same_machine && !ptr::eq(pool, other) && !other.is_closed()
        })
    }

    /// Whether a staging pool is short of room to register that others may hold. Past its own limit,
    /// nothing that they give up can help.
    fn lacks_shared_registration(&self, cause: Cause) -> bool {
        self.pool.is_staging()
            && cause.limits_registration()
            && self.pool.budget().own_room() >= self.needed
    }

    /// `RLIMIT_MEMLOCK` and a ring's slots span nodes, but only trying tells whether two pools draw
    /// on the same supply. After a vain try, regions in use are left alone, or each look of a waiter
    /// would have their pool register them again.
    fn take_from_afar(&mut self, thread: &Thread) -> bool {
        let pool = self.pool;
        let was_in_vain = *self.was_in_vain.get_or_insert(pool.took_in_vain.load(Relaxed));
        let idle_millis = if was_in_vain { UNUSED_MILLIS } else { 0 };
        self.has_taken_from_afar = all_pools().any(|other| {
            other.is_staging()
                && !other.budget().has_same_root(pool.budget())
                && !other.is_closed()
                && other.yield_regions(thread, idle_millis)
        });
        if self.has_taken_from_afar {
            pool.took_in_vain.store(false, Relaxed);
        }
        self.has_taken_from_afar
    }

    /// Leaves out transits that may be this thread's own, further up its stack.
    fn is_memory_in_transit(&self, thread: &Thread) -> bool {
        let transits = self.pool.budget().transits();
        transits > 0 && transits > self.pool.family().filter(|it| thread.is_calling_out(it)).count()
    }
}
