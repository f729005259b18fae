//! Hands whole batches of free blocks from one thread to another, as tcmalloc's transfer cache does.
//!
//! A thread that frees what another allocates would return each block to its slab, only for the other
//! to take it out again. Instead the batch's addresses wait in the shard that the blocks came from.
//! Relaxed throughout: the list's lock orders it.

use std::sync::atomic::Ordering::Relaxed;

use super::Pool;
use super::central::{Central, List, Shard};
use super::size_class::{Class, most_cached};
use crate::os::metadata;

const SLOTS: usize = most_cached(0);

/// Made on first use, since most lists never need one.
pub(super) type Stash = Option<&'static mut [usize; SLOTS]>;

impl Central {
    /// Fills the front of `blocks` from the stash of the locked `list`, and returns how many there were.
    #[inline]
    pub(super) fn unstash(&self, list: &List, blocks: &mut [usize]) -> usize {
        let stashed = self.stashed.load(Relaxed) as usize;
        let Some(stash) = list.stash.as_ref().filter(|_| stashed > 0) else { return 0 };
        let taken = stashed.min(blocks.len());
        blocks[..taken].copy_from_slice(&stash[stashed - taken..stashed]);
        self.stashed.store((stashed - taken) as u32, Relaxed);
        taken
    }
}

impl Pool {
    /// Takes a batch that has overflowed the cache of a thread in `own_shard`.
    pub(super) fn return_batch(&self, own_shard: usize, class: Class, blocks: &[usize]) {
        let Some(&first) = blocks.first() else { return };
        let (_, shard) = self.slab_of(class, first);
        if shard == own_shard || !self.stash(shard, class, blocks) {
            self.return_to_slabs(class, blocks);
        }
    }

    fn stash(&self, shard: usize, class: Class, blocks: &[usize]) -> bool {
        let central = self.central(shard, class);
        let vacant_slots = || {
            let stashed = central.stashed.load(Relaxed) as usize;
            Some(stashed..stashed + blocks.len()).filter(|it| it.end <= most_cached(class.index()))
        };
        if vacant_slots().is_none() {
            return false;
        }
        let mut list = central.list.lock();
        if list.stash.is_none() {
            list.stash = metadata::place_each(self.source.kernel(), self.node(), || 0).ok();
        }
        let (Some(stash), Some(slots)) = (&mut list.stash, vacant_slots()) else { return false };
        central.stashed.store(slots.end as u32, Relaxed);
        stash[slots].copy_from_slice(blocks);
        let flag = &self.shards[shard].may_have_stashes;
        if !flag.load(Relaxed) {
            flag.store(true, Relaxed);
        }
        true
    }

    pub(super) fn has_stashes(&self) -> bool {
        self.shards.iter().any(|shard| shard.may_have_stashes.load(Relaxed))
    }

    /// Returns a shard's stashed blocks to their slabs, and says whether there were any. The caller
    /// holds the lock on the caches, so that no fork comes while blocks are in neither place.
    pub(super) fn empty_stashes(&self, shard: &Shard) -> bool {
        if !shard.may_have_stashes.load(Relaxed) {
            return false;
        }
        shard.may_have_stashes.store(false, Relaxed);
        let (mut blocks, mut held_any) = ([0; 64], false);
        for (class, central) in Class::all().zip(&shard.lists) {
            // Bounded, since other threads may keep adding.
            for _ in 0..SLOTS / blocks.len() {
                let taken = central.unstash(&central.list.lock(), &mut blocks);
                if taken == 0 {
                    break;
                }
                self.return_to_slabs(class, &blocks[..taken]);
                held_any = true;
            }
        }
        held_any
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::thread;

    use super::*;
    use crate::testing::rig::{self, Rig, Stamped};

    #[test]
    fn batches_that_another_thread_frees_come_back_whole() {
        let rig = Rig::new(rig::machine(4096, &[0]), rig::config());
        let pool = rig.pool(0);
        let batch = |count| (0..count).map(|_| Stamped::new(pool, 64).unwrap()).collect::<Vec<_>>();
        let central = pool.pool().central(0, Class::small(64, 1).unwrap());
        let hand_over = |blocks: Vec<Stamped>| thread::spawn(|| drop(blocks)).join().unwrap();
        hand_over(batch(4000));
        assert_eq!(central.stashed.load(Relaxed) as usize, SLOTS);
        let stashed = BTreeSet::from_iter(**central.list.lock().stash.as_ref().unwrap());
        let again = batch(2 * SLOTS);
        assert!(stashed.is_subset(&again.iter().map(Stamped::address).collect()));
        rig.audit(&again);
        hand_over(again);
        rig.finish();
    }

    #[test]
    fn there_is_a_shard_for_each_cpu() {
        for (cpus, shards) in [("0-1", 16), ("0-47", 64), ("0-511", 256)] {
            let kernel = rig::machine(4096, &[0]);
            let rig = Rig::new(kernel, rig::config());
            kernel.set_file("/sys/devices/system/node/node0/cpulist", cpus);
            assert_eq!(rig.pool(0).pool().shards.len(), shards);
        }
    }
}
