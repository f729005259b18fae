//! A child goes on through every way in, whatever its parent's other threads were doing.

use std::alloc::Layout;
use std::hint::black_box;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use numapool::staging::StagingPool;
use numapool::{
    Amount, BigBufferBuilder, Buffer, BufferPool, MemoryLog, NumaAlloc, Pool, PoolConfig,
    ProcessState, Retry, Scope, Snapshot, SubAllocator, WhenFull,
};

use crate::child::alone;

const MIB: usize = 1 << 20;
const BRIEF: Duration = Duration::from_millis(2);

#[test]
fn a_child_can_use_whatever_other_threads_were_inside() {
    alone(|| {
        let state = ProcessState::new().unwrap();
        state.add_visitor(|region| black_box(Ok(vec![region])).map(drop), |_| {}).unwrap();
        state.on_pressure(|event| drop(black_box(vec![event])));
        NumaAlloc::on_pressure(|event| drop(black_box(vec![event])));
        let pool = state.local_pool().unwrap();
        let (node, scope, buffers) = (pool.node(), Scope::new(pool), BufferPool::new(pool, 4096));
        let staging = StagingPool::on(&state, node).build(()).unwrap();

        let tight = ProcessState::with_config(PoolConfig::new().limit(2 * MIB)).unwrap();
        let full = tight.pool(node).unwrap().when_full(WhenFull::Wait(BRIEF));
        let retry = Retry::new(full.when_full(WhenFull::Fail), BRIEF);
        let _filler = Buffer::<u8>::zeroed(full, 3 * MIB / 2).unwrap();
        let directory = tempfile::tempdir().unwrap();

        // The child runs each of these too.
        let ways: [&(dyn Fn() + Sync); 10] = [
            &|| drop(black_box([vec![1u8; 100], vec![2; 100_000], vec![3; 2 * MIB]])),
            &|| drop((Buffer::<u8>::zeroed(pool, MIB).unwrap(), state.trim())),
            &|| drop((Buffer::<u8, _>::zeroed(scope.clone(), 64).unwrap(), buffers.get().unwrap())),
            &|| drop(BigBufferBuilder::new(&state).node(node).zeroed::<u8>(MIB).unwrap()),
            &|| drop(Buffer::<u8>::zeroed(full, MIB).unwrap_err()),
            &|| drop(Buffer::<u8, _>::zeroed(retry.clone(), MIB).unwrap_err()),
            &|| {
                let waiting = pin!(full.allocate_async(Layout::new::<[u8; MIB]>()));
                drop(waiting.poll(&mut Context::from_waker(Waker::noop())));
            },
            &|| {
                state.register("ingest", node).unwrap();
                NumaAlloc::set_limit(node, Some(Amount::Share(0.9))).unwrap();
                drop((state.pool_for("ingest").unwrap(), Snapshot::current()));
            },
            &|| {
                let fresh = ProcessState::new().unwrap();
                StagingPool::on(&fresh, node).build(()).unwrap().try_acquire(1).unwrap();
                let by_hand = Pool::builder(SubAllocator::builder(node).build().unwrap());
                Buffer::<u8>::zeroed(by_hand.build().unwrap().handle(), 1).unwrap();
                // Each pool lasts, and each fork takes all its locks.
                thread::sleep(Duration::from_millis(100));
            },
            // A child is refused here, by design, and must not hang.
            &|| drop((staging.try_acquire(MIB), staging.trim())),
        ];
        let log =
            || drop(MemoryLog::start(directory.path().join("log")).map(|_| thread::sleep(BRIEF)));
        let is_over = &AtomicBool::new(false);
        let outcome = thread::scope(|threads| {
            for way in ways.into_iter().chain([&log as _]) {
                threads.spawn(move || std::iter::repeat_with(way).find(|()| is_over.load(SeqCst)));
            }
            let in_child = || {
                ways[..8].iter().chain(&ways[9..]).for_each(|way| way());
                // The parent's waiters are not in the way, and not counted.
                Buffer::<u8>::zeroed(full.when_full(WhenFull::Fail), 256 << 10).unwrap();
                assert_eq!(full.stats().waiters(), 0);
                ProcessState::new().unwrap().pool(node).unwrap();
            };
            let outcome = (0..100).try_for_each(|_| status_of_child(in_child));
            is_over.store(true, SeqCst);
            outcome
        });
        assert_eq!(outcome, Ok(()));
    });
}

fn status_of_child(work: impl Fn()) -> Result<(), WaitStatus> {
    // SAFETY: the child leaves through `_exit`, and what it may do until then is what is tested.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => match waitpid(child, None).unwrap() {
            WaitStatus::Exited(_, 0) => Ok(()),
            status => Err(status),
        },
        // SAFETY: neither call takes a pointer.
        ForkResult::Child => unsafe {
            libc::alarm(60);
            libc::_exit(
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err().into(),
            )
        },
    }
}
