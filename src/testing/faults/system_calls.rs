//! A mixed workload, once for each of its system calls that could fail.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use super::*;
use crate::os::{Access, Advice, Existing};
use crate::registry::{SubPool, SubPoolSettings};
use crate::sub_allocator::Visitor;
use crate::testing::fake_kernel::FakeKernel;
use crate::types::{ErrorKind, Region};

const fn allocate(size: usize, align: usize, zeroed: bool) -> Step {
    Step::Allocate { size, align, zeroed }
}

/// Reserves, commits, grows in place and by moving, trades idle memory for new, and releases.
const STEPS: [Step; 16] = [
    allocate(24, 8, false),
    allocate(100 * KIB, 8, true),
    allocate(1100 * KIB, 8, false),
    Step::Resize { block: 2, size: 1300 * KIB },
    Step::Resize { block: 0, size: 40 * KIB },
    allocate(8 * KIB, 4 * MIB, true),
    Step::Free { block: 2 },
    allocate(1500 * KIB, 8, true),
    Step::Resize { block: 3, size: 200 * KIB },
    Step::Trim,
    allocate(300 * KIB, 8, true),
    Step::Free { block: 0 },
    Step::Free { block: 0 },
    Step::Free { block: 0 },
    Step::Trim,
    allocate(3000, 64, true),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Failure {
    /// That call alone, as for want of memory.
    Shortage,
    /// That call and all later ones, for a reason that means nothing to the allocator.
    Outage,
}

#[derive(Clone, Copy)]
struct Failed {
    call: Call,
    /// Whether the run had mapped a chunk for records by then. All tests share those, so any run may.
    is_renumbered: bool,
}

/// Returns where the first call to fail will be recorded.
fn fail_at(kernel: &FakeKernel, nth: usize, failure: Failure) -> Arc<OnceLock<Failed>> {
    let (first, mut calls, mut is_renumbered) = (Arc::new(OnceLock::new()), 0, false);
    let record = Arc::clone(&first);
    kernel.set_fault(move |call| {
        calls += 1;
        is_renumbered |= call == Call::Map(Access::ReadWrite);
        // Nothing could make up for an `munmap` that never works.
        let goes_on = failure == Failure::Outage && calls > nth && call != Call::Unmap;
        (calls == nth || goes_on).then(|| {
            record.get_or_init(|| Failed { call, is_renumbered });
            if failure == Failure::Shortage { Errno::ENOMEM } else { Errno::EBUSY }
        })
    });
    first
}

/// Has `run` fail each of its calls in turn, and returns them. A renumbered run would skip a call.
fn sweep(run: impl Fn(usize) -> Option<Failed>) -> Vec<Call> {
    let in_order = |nth| {
        let mut runs = (0..100).map(|_| run(nth));
        runs.find(|it| it.is_none_or(|it| !it.is_renumbered)).expect("every run maps records")
    };
    (1..).map_while(in_order).map(|failed| failed.call).collect()
}

/// Returns the call that failed, or `None` if the workload has fewer than `nth`.
fn survive(policy: Policy, visited: bool, nth: usize, failure: Failure) -> Option<Failed> {
    let kernel = machine(4 * KIB, &[0, 1]);
    // Regions that visitors have seen never merge, and so need more room.
    let limit = if visited { 4 * MIB } else { 2 * MIB };
    let mut rig = Rig::new(kernel, config().policy(policy).limit(limit).huge_pages(false));
    if visited {
        rig.add_audited_visitor();
    }
    let failed = fail_at(kernel, nth, failure);
    let (mut workload, mut refusals) = (Workload::default(), 0);
    let made = rig.state.pool(1);
    let lost_probe = failed.get().is_some_and(|it| it.call == Call::Unmap);
    if let Ok(pool) = made {
        for step in STEPS {
            refusals += u64::from(workload.apply(pool, step).is_err());
            rig.audit(&workload.blocks);
        }
        workload.blocks.clear();
        pool.trim();
    }
    let failed = failed.get().copied();
    assert!(failed.is_some() || (made.is_ok() && refusals == 0), "refused for no reason");

    kernel.clear_fault();
    let pool = rig.pool(1);
    assert_eq!((pool.stats().failures(), pool.policy()), (refusals, policy));
    drop([take(pool, 64), take(pool, 100 * KIB)]);
    // The page that probes `mbind` is the one thing not tracked for a second `munmap`.
    let page_size = crate::os::Kernel::page_size(rig.kernel);
    assert_eq!(rig.leftover_address_space(), usize::from(lost_probe) * page_size);
    failed
}

fn survive_each_call(policy: Policy, expected: &[Call]) {
    for visited in [false, true] {
        for failure in [Failure::Shortage, Failure::Outage] {
            let run = |nth| {
                println!("call {nth} fails: {failure:?}, visited: {visited}");
                survive(policy, visited, nth, failure)
            };
            let failed = sweep(run);
            let always = [Call::Map(Access::None), Call::Unmap, Call::MakeWritable, DISCARD];
            for call in always.iter().chain(expected) {
                assert!(failed.contains(call), "the workload never made the call {call:?}");
            }
        }
    }
}

/// Counts the bytes that are registered.
#[derive(Default)]
struct Registered(AtomicUsize);

impl Visitor for Registered {
    fn on_alloc(&self, region: Region) -> io::Result<()> {
        self.0.fetch_add(region.bytes, SeqCst);
        Ok(())
    }

    fn on_free(&self, region: Region) {
        self.0.fetch_sub(region.bytes, SeqCst);
    }
}

/// As `survive`, for a sub-pool.
fn survive_in_sub_pool(page_size: usize, nth: usize, failure: Failure) -> Option<Failed> {
    let rig = Rig::new(machine(page_size, &[0]), config().limit(4 * MIB));
    let (host, registered) = (rig.pool(0), Arc::new(Registered::default()));
    let visitor = Arc::clone(&registered);
    let settings =
        SubPoolSettings { policy: Policy::Strict, limit: None, allows_huge_pages: false, visitor };
    let sub_pool = SubPool::new(&rig.state, host.node(), settings).unwrap();
    let failed = fail_at(rig.kernel, nth, failure);
    let mut is_refused = sub_pool.reserve(3, 100 * KIB).is_err();
    for sizes in [[1, 100 * KIB], [3 * MIB, 5 * KIB]] {
        for block in sizes.map(|size| sub_pool.allocate(size, Duration::ZERO)) {
            is_refused |= block.is_err();
            assert!(block.iter().all(|it| it.bytes().as_ptr().addr().is_multiple_of(page_size)));
        }
        sub_pool.pool().validate();
        assert_eq!(host.stats().held_bytes(), registered.0.load(SeqCst));
        rig.state.trim();
        assert_eq!(host.stats().held_bytes(), registered.0.load(SeqCst));
    }
    let failed = failed.get().copied();
    assert!(failed.is_some() || !is_refused, "refused for no reason");

    rig.kernel.clear_fault();
    sub_pool.allocate(4 * MIB, Duration::ZERO).unwrap();
    drop(sub_pool);
    assert_eq!((registered.0.load(SeqCst), Arc::strong_count(&registered)), (0, 1));
    rig.finish();
    failed
}

#[test]
fn a_sub_pool_survives_each_failed_call() {
    for (page_size, failure) in [(4 * KIB, Failure::Outage), (64 * KIB, Failure::Shortage)] {
        let failed = sweep(|nth| survive_in_sub_pool(page_size, nth, failure));
        assert!(failed.contains(&POPULATE) && failed.contains(&DISCARD), "{failed:?}");
    }
}

const DISCARD: Call = Call::Advise(Advice::Discard);
const POPULATE: Call = Call::Advise(Advice::Populate);
const BIND: Call = Call::Bind(Existing::Ignore);

#[test]
fn a_strict_pool_survives_each_failed_call() {
    survive_each_call(Policy::Strict, &[Call::Read, BIND, POPULATE, Call::Bind(Existing::Verify)]);
}

#[test]
fn a_first_touch_pool_survives_each_failed_call() {
    survive_each_call(Policy::FirstTouch, &[Call::Read, POPULATE]);
}

#[test]
fn a_preferred_pool_survives_each_failed_call() {
    survive_each_call(Policy::Preferred, &[BIND]);
}

#[test]
fn a_bound_pool_survives_each_failed_call() {
    survive_each_call(Policy::Bind, &[BIND]);
}

#[test]
fn each_errno_becomes_its_cause() {
    for (call, errno, cause) in [
        (Call::Map(Access::None), Errno::ENOMEM, Cause::AddressSpace),
        (Call::Map(Access::None), Errno::EAGAIN, Cause::MemoryLock),
        (Call::MakeWritable, Errno::ENOMEM, Cause::AddressSpace),
        (BIND, Errno::EINVAL, Cause::Placement),
        (POPULATE, Errno::ENOMEM, Cause::NodeFull),
        (Call::Read, Errno::EMFILE, Cause::System),
    ] {
        let rig = one_node(config());
        let pool = rig.pool(0);
        rig.kernel.set_fault(move |made| (made == call).then_some(errno));
        let error = Stamped::new(pool, MIB).unwrap_err();
        assert_eq!(error.cause(), cause, "{call:?}");
        assert!(cause != Cause::System || error.to_string().contains("open files"), "{error}");
        rig.finish();
    }
}

#[test]
fn a_pool_is_made_later_if_its_records_find_no_memory() {
    // Records are cut from chunks that all pools of a node share, so no other test has this node.
    let rig = Rig::new(machine(4 * KIB, &[901]), config());
    rig.kernel.refuse(Errno::ENOMEM, |call| call == Call::Map(Access::ReadWrite));
    assert_eq!(rig.state.pool(901).unwrap_err().kind(), ErrorKind::System);
    rig.kernel.clear_fault();
    exercise(&rig, rig.pool(901), 20);
    rig.finish();
}

#[test]
fn stray_pages_are_moved_home_or_the_request_fails() {
    let rig = one_node(config());
    let pool = rig.pool(0);
    let mut is_moved = false;
    rig.kernel.set_fault(move |call| {
        is_moved |= call == Call::Bind(Existing::Move);
        (call == Call::Bind(Existing::Verify) && !is_moved).then_some(Errno::EIO)
    });
    let moved = take(pool, 2 * MIB);
    let binds = rig.kernel.calls().into_iter().filter(|call| matches!(call, Call::Bind(_)));
    let recipe = [Existing::Verify, Existing::Move, Existing::Ignore, Existing::Verify];
    assert!(binds.collect::<Vec<_>>().ends_with(&recipe.map(Call::Bind)));

    // A move may fail, or claim success and leave pages behind.
    for stuck in [Existing::Move, Existing::Verify] {
        let fails = [Existing::Verify, stuck].map(Call::Bind);
        rig.kernel.set_fault(move |call| fails.contains(&call).then_some(Errno::EIO));
        assert_eq!(refusal(pool, 2 * MIB), Cause::NodeFull);
        assert_eq!(pool.stats().held_bytes(), 2 * MIB);
        rig.audit([&moved]);
    }
    drop(moved);
    rig.finish();
}

#[test]
fn locked_memory_is_given_back_where_the_kernel_can() {
    let rig = one_node(config());
    rig.kernel.refuse(Errno::EINVAL, |call| call == DISCARD);
    exercise(&rig, rig.pool(0), 100);
    rig.finish();
}

#[test]
fn memory_that_cannot_be_discarded_stays_counted_and_usable() {
    for policy in [Policy::Strict, Policy::Preferred] {
        let rig = one_node(config().policy(policy).limit(4 * MIB));
        let pool = rig.pool(0);
        let is_discard = |call| [DISCARD, Call::Advise(Advice::DiscardLocked)].contains(&call);
        rig.kernel.refuse(Errno::EINVAL, is_discard);
        drop(take(pool, 4 * MIB));
        assert_eq!((pool.trim(), pool.stats().held_bytes()), (0, 4 * MIB));
        Workload::default().apply(pool, allocate(4 * MIB, 8, true)).unwrap();
        rig.kernel.clear_fault();
        rig.finish();
    }
}
