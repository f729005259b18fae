//! Holds the rule that the `fork` handlers take every lock. `tests/layering.rs` keeps other kinds
//! of lock out, and each `Guard` checks the order.

use std::collections::BTreeSet;
use std::time::Duration;

use super::rig::{Rig, Stamped, config, machine};
use crate::buffers::BigBufferBuilder;
use crate::buffers::staging::StagingPool;
use crate::config::WhenFull;
use crate::observe::Snapshot;
use crate::os::lock::audit::locks_taken_by;
use crate::os::{Lock, Rank};
use crate::pool::for_each_lock;
use crate::types::{KIB, MIB};
use crate::wrappers::BufferPool;
use crate::wrappers::account::Account;

/// The ranks of the locks that `work` takes: all of them, and those that a fork would miss.
fn ranks_of(work: impl FnOnce()) -> [BTreeSet<Rank>; 2] {
    let mut taken = locks_taken_by(work);
    let all = taken.values().copied().collect();
    for_each_lock(|word| _ = taken.remove(&std::ptr::from_ref(word).addr()));
    [all, taken.into_values().collect()]
}

#[test]
fn the_fork_handlers_hold_every_lock_that_a_call_takes() {
    let [mut taken, missed] = ranks_of(|| {
        let mut rig = Rig::new(machine(4 * KIB, &[0, 1]), config().limit(4 * MIB));
        rig.add_audited_visitor();
        rig.state.on_pressure(|_| {});
        rig.state.register("ingest", 1).unwrap();
        let pool = rig.state.pool_for("ingest").unwrap();
        let _held = [100, 3 * MIB].map(|size| Stamped::new(pool, size).unwrap());
        for when_full in [WhenFull::Wait(Duration::from_millis(1)), WhenFull::Spill] {
            drop(Stamped::new(pool.when_full(when_full), 2 * MIB));
        }
        BufferPool::new(pool, KIB).get().unwrap();
        StagingPool::on(&rig.state, 0).build(()).unwrap().try_acquire(KIB).unwrap();
        BigBufferBuilder::new(&rig.state).node(0).zeroed::<u8>(MIB).unwrap();
        Account::new("request").unwrap().run(|| drop(Stamped::new(pool, 100)));
        Snapshot::current();
        rig.state.trim();
    });
    // An invented machine has bookings of its own, which the real one's stand for here.
    assert_eq!(missed, BTreeSet::from([Rank::Bookings]));
    let [unvisited, missed] = ranks_of(|| {
        let state = crate::ProcessState::new().unwrap();
        drop(Stamped::new(state.local_pool().unwrap(), MIB));
        state.trim();
    });
    taken.extend(unvisited);
    assert_eq!(missed, BTreeSet::new());
    assert_eq!(taken.len(), Rank::Leaf as usize + 1, "the work misses a rank: {taken:?}");
}

#[test]
fn a_lock_that_is_not_listed_is_found() {
    static UNLISTED: Lock<()> = Lock::new(Rank::Metadata, ());
    assert_eq!(ranks_of(|| drop(UNLISTED.lock()))[1], BTreeSet::from([Rank::Metadata]));
}

#[test]
#[should_panic = "out of order"]
fn locks_out_of_order_are_found() {
    let [late, early] = [Rank::PageHeap, Rank::Creation].map(|rank| Lock::new(rank, ()));
    let _both = (late.lock(), early.lock());
}
