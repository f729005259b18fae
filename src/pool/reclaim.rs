//! Chooses the threads whose cached blocks go back to the node: all when room is short, and the idle
//! ones as time passes.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::cache_list::add_up;
use super::decay::DECAY_MILLIS;
use super::thread_cache::ThreadCache;
use super::{Pool, Thread, background};
use crate::os::process;
use crate::stats::Totals;

/// Half a second or more, in which a thread that has only lost its CPU leaves its cache.
const PATIENT_NAPS: u32 = 10_000;
/// How many caches one step of a review looks at, and how many it empties.
const MOST_SEEN: usize = 128;
const MOST_EMPTIED: usize = 4;
/// The background thread empties busy threads' caches too, in one pass of so many.
const PASSES_FOR_ALL: u32 = 4;

/// Decay's pass over a pool's caches, and then over its stashes, a few at a time.
pub(super) struct Review {
    pub(super) upcoming: Option<&'static ThreadCache>,
    /// `None` between two passes.
    next_shard: Option<usize>,
    /// In coarse milliseconds.
    next_pass: u64,
    passes: u32,
    /// The sum of what it last saw in each cache.
    seen: [u64; 5],
}

impl Review {
    pub(super) const NEW: Self =
        Self { upcoming: None, next_shard: None, next_pass: 0, passes: 0, seen: [0; _] };

    /// Notes a cache's totals, and returns whether they are as before.
    pub(super) fn see(&mut self, cache: &ThreadCache, totals: Totals) -> bool {
        let before = Totals::from_array(cache.seen.each_ref().map(|seen| seen.load(Relaxed)));
        if before != totals {
            cache.seen.iter().zip(totals.to_array()).for_each(|(it, now)| it.store(now, Relaxed));
            self.seen = Totals::from_array(self.seen).minus(before).plus(totals).to_array();
        }
        before == totals
    }
}

impl Pool {
    pub(super) fn has_stocked_caches(&self) -> bool {
        self.stocked.load(SeqCst) > 0
    }

    /// Takes all cached and stashed blocks back to the node, and returns whether there were any.
    ///
    /// The caches that it finds stocked move to the front of the list. So in a run of failures, threads
    /// that have been idle since the first cost nothing.
    pub(crate) fn empty_caches(&self, thread: &Thread) -> bool {
        let mut caches = self.caches.lock();
        // On closing, all must be shut.
        let (takes_all, mut chosen) = (self.is_closed(), 0);
        for cache in caches.iter() {
            if takes_all || cache.is_stocked.load(Acquire) {
                caches.move_to_front(cache);
                chosen += 1;
            }
            if !takes_all && chosen >= self.stocked.load(SeqCst) {
                break;
            }
        }
        let held_any = self.empty_first(&caches, chosen, thread, PATIENT_NAPS);
        self.shards.iter().fold(held_any, |any, shard| self.empty_stashes(shard) | any)
    }

    /// One step of the pass that is under way or due. Returns whether more steps follow.
    pub(super) fn review_caches(&self, thread: &Thread, now: u64) -> bool {
        let Some(mut caches) = self.caches.try_lock() else { return true };
        let (first, review) = (caches.iter().next(), &mut caches.review);
        if review.next_shard.is_none() {
            if now < review.next_pass || !self.uses_caches() {
                return false;
            }
            (review.upcoming, review.next_shard) = (first, Some(0));
            (review.next_pass, review.passes) = (now + DECAY_MILLIS, review.passes.wrapping_add(1));
        }
        let may_empty = self.takes_decay() && process::has_barrier();
        let takes_busy = background::is_running() && review.passes.is_multiple_of(PASSES_FOR_ALL);
        let mut chosen = 0;
        for _ in 0..MOST_SEEN {
            let Some(cache) = caches.review.upcoming.filter(|_| chosen < MOST_EMPTIED) else {
                break;
            };
            caches.review.upcoming = cache.next_of_pool.get();
            cache.stats.report_spills(self.counters());
            let is_idle = cache.stats.try_totals().is_some_and(|it| caches.review.see(cache, it));
            if may_empty && (is_idle || takes_busy) && cache.is_stocked.load(Acquire) {
                caches.move_to_front(cache);
                chosen += 1;
            }
        }
        self.empty_first(&caches, chosen, thread, 0);
        if caches.review.upcoming.is_some() {
            return true;
        }
        let mut shards = caches.review.next_shard.unwrap_or(0)..self.shards.len();
        let emptied = shards.find(|&it| self.takes_decay() && self.empty_stashes(&self.shards[it]));
        caches.review.next_shard = emptied.map(|shard| shard + 1);
        drop(caches);
        if emptied.is_none() {
            let seen = add_up(self.counters(), |caches| Totals::from_array(caches.review.seen));
            seen.0.share(self.counters());
        }
        emptied.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};
    use std::thread;

    use super::*;
    use crate::testing::rig::{self, Rig, Stamped};

    #[test]
    fn a_cache_is_emptied_only_if_it_has_been_used_since() {
        let rig = Rig::new(rig::machine(4096, &[0]), rig::config());
        let (handle, step) = (rig.pool(0), Barrier::new(41));
        let (pool, this) = (handle.pool(), Thread::current());
        thread::scope(|scope| {
            for index in 0..40 {
                let step = &step;
                scope.spawn(move || {
                    for goes_on in [true, index == 7] {
                        goes_on.then(|| drop(Stamped::new(handle, 100)));
                        (0..2).for_each(|_| _ = step.wait());
                    }
                });
            }
            let found = [(); 2].map(|()| {
                step.wait();
                let stocked = pool.stocked.load(SeqCst);
                let outcomes = [(); 2].map(|()| pool.empty_caches(this));
                step.wait();
                (stocked, outcomes)
            });
            assert_eq!(found, [(40, [true, false]), (1, [true, false])]);
        });
        rig.finish();
    }

    #[test]
    fn a_thread_that_is_stopped_inside_its_cache_holds_nobody_up() {
        let rig = Rig::new(rig::machine(4096, &[0]), rig::config());
        let (handle, (has_entered, entry), (let_go, leave)) =
            (rig.pool(0), mpsc::channel(), mpsc::channel::<()>());
        let stopped = thread::spawn(move || {
            drop(Stamped::new(handle, 100));
            let _inside = Thread::current().enter_cache(handle.pool()).unwrap();
            has_entered.send(()).unwrap();
            leave.recv().unwrap_err();
        });
        entry.recv().unwrap();
        assert!(!handle.pool().empty_caches(Thread::current()));
        drop(let_go);
        stopped.join().unwrap();
        rig.finish();
    }
}
