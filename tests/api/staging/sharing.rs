//! A staging pool and its node's pool have one limit, one set of figures and one line of waiters.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::task::Wake;
use std::time::Instant;

use super::*;

#[test]
fn staged_bytes_count_in_the_nodes_figures_and_limit() {
    let (state, host) = open(steady().limit(8 * MIB));
    let pool = beside(&state, host).build(()).unwrap();
    let (_small, _large) = (Block::new(host, 64).unwrap(), Block::new(host, 2 * MIB).unwrap());
    let buffers = until_refused(&pool, MIB);
    assert_eq!(buffers.len(), 5);
    let stats = host.stats();
    assert_eq!((stats.live_bytes(), stats.allocations()), (7 * MIB + 64, 7));
    assert!((7 * MIB..=8 * MIB).contains(&stats.held_bytes()));

    let error = pool.try_acquire(MIB).unwrap_err();
    assert_eq!((error.cause(), error.live_bytes()), (Cause::Limit, 7 * MIB + 64));
    assert_eq!(Block::new(host, MIB).unwrap_err().cause(), Cause::Limit);
    drop((buffers, pool));
    let stats = host.stats();
    assert_eq!((stats.live_bytes(), stats.peak_bytes()), (2 * MIB + 64, 7 * MIB + 64));
    assert_eq!(stats.failures(), 3);
}

#[test]
fn small_idle_regions_make_way_for_a_large_buffer() {
    let (state, host) = open(steady().limit(16 * MIB));
    let pool = beside(&state, host).build(()).unwrap();
    pool.reserve(4, MIB).unwrap();
    assert_eq!(pool.try_acquire(15 * MIB).unwrap().len(), 15 * MIB);
}

#[test]
fn a_busy_node_does_not_make_regions_large() {
    let (state, host) = open(steady());
    let _busy = Block::new(host, 32 * MIB).unwrap();
    let pool = beside(&state, host).build(()).unwrap();
    assert_eq!(pool.try_acquire(64 * KIB).unwrap().region().bytes(), MIB);
}

#[test]
fn staged_bytes_do_not_make_the_nodes_regions_large() {
    let (state, host) = open(steady());
    let book = crate::support::RegionBook::attach(&state);
    let pool = beside(&state, host).build(()).unwrap();
    pool.reserve(1, 32 * MIB).unwrap();
    let _first = Block::new(host, 64).unwrap();
    assert!((1..=2 * MIB).contains(&book.bytes()), "{:?}", book.regions());
}

#[test]
fn a_waiter_on_either_pool_gets_what_the_other_frees() {
    let (state, host) = open(steady().limit(4 * MIB));
    let pool = beside(&state, host).build(()).unwrap();
    let staged = until_refused(&pool, 16 * KIB);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| Block::new(host.when_full(PATIENT), 4 * MIB));
        wait_until(|| host.stats().waiters() == 1);
        drop(staged);
        let block = waiter.join().unwrap().unwrap();

        let waiter = scope.spawn(|| pool.acquire(4 * MIB, HANG));
        wait_until(|| host.stats().waiters() == 1);
        drop(block);
        waiter.join().unwrap().unwrap();
    });
}

/// Polls once before `free` and once after, which leaves no time for the periodic look.
#[track_caller]
fn assert_woken_and_served<T, E>(waiter: impl Future<Output = Result<T, E>>, free: impl FnOnce()) {
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }
    let flag = Arc::new(Flag(AtomicBool::new(false)));
    let (waker, mut waiter) = (Waker::from(Arc::clone(&flag)), pin!(waiter));
    let context = &mut Context::from_waker(&waker);
    assert!(waiter.as_mut().poll(context).is_pending());
    free();
    assert!(flag.0.load(SeqCst), "not woken");
    assert!(matches!(waiter.poll(context), Poll::Ready(Ok(_))), "woken in vain");
}

#[test]
fn a_free_in_one_pool_wakes_and_serves_a_waiter_on_another_at_once() {
    let (state, host) = open(steady().limit(4 * MIB));
    let [first, second] = [(); 2].map(|()| beside(&state, host).build(()).unwrap());
    let staged = first.try_acquire(3 * MIB).unwrap();
    let on_host = numapool::Buffer::filled_async(host.when_full(PATIENT), 3 * MIB, 0_u8);
    assert_woken_and_served(on_host, || drop(staged));
    let block = Block::new(host, 3 * MIB).unwrap();
    assert_woken_and_served(first.acquire_async(3 * MIB, HANG), || drop(block));
    let staged = first.try_acquire(3 * MIB).unwrap();
    assert_woken_and_served(second.acquire_async(3 * MIB, HANG), || drop(staged));

    let device = Device::with_room(MIB);
    let [first, second] = [(); 2].map(|()| beside(&state, host).build(device.clone()).unwrap());
    let staged = first.try_acquire(MIB).unwrap();
    assert_woken_and_served(second.acquire_async(MIB, HANG), || drop(staged));
}

#[test]
fn neither_pool_can_starve_a_waiter_on_the_other() {
    let (state, host) = open(steady().limit(4 * MIB));
    let pool = beside(&state, host).build(()).unwrap();
    let context = &mut Context::from_waker(Waker::noop());
    // A waiter that is not polled for a second loses its place, so a stalled round is repeated.
    wait_until(|| {
        let _staged = pool.try_acquire(2 * MIB).unwrap();
        let mut waiter =
            pin!(numapool::Buffer::filled_async(host.when_full(PATIENT), 4 * MIB, 0_u8));
        assert!(waiter.as_mut().poll(context).is_pending());
        pool.try_acquire(MIB).is_err_and(|error| error.cause() == Cause::Queued)
    });
    wait_until(|| {
        let _block = Block::new(host, 2 * MIB).unwrap();
        let mut waiter = pin!(pool.acquire_async(4 * MIB, HANG));
        assert!(waiter.as_mut().poll(context).is_pending());
        Block::new(host, MIB).is_err_and(|error| error.cause() == Cause::Queued)
    });
}

#[test]
fn a_wait_for_room_to_register_does_not_disturb_the_node() {
    let (state, host) = open(steady());
    let pool = beside(&state, host).build(Device::with_room(MIB)).unwrap();
    let pressure = Arc::new(Mutex::new(0));
    let seen = Arc::clone(&pressure);
    state.on_pressure(move |_| *seen.lock().unwrap() += 1);
    drop(Block::new(host, 4 * MIB).unwrap());
    let _staged = pool.try_acquire(MIB).unwrap();
    let held = host.stats().held_bytes();

    let mut waiter = pin!(pool.acquire_async(MIB, HANG));
    assert!(waiter.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    assert_eq!(host.stats().held_bytes(), held, "the node's idle memory was given up");
    Block::new(host, 8 * MIB).unwrap();
    assert_eq!(*pressure.lock().unwrap(), 0);
}

#[test]
fn dropping_the_state_ends_a_wait() {
    let (state, host) = open(steady());
    let pool = beside(&state, host).limit(MIB).build(()).unwrap();
    let _staged = pool.try_acquire(MIB).unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| pool.acquire(MIB, HANG));
        wait_until(|| host.stats().waiters() == 1);
        drop(state);
        assert_eq!(waiter.join().unwrap().unwrap_err().cause(), Cause::Closed);
    });
}

#[test]
fn the_node_reports_each_crossing_once_whichever_pool_causes_it() {
    let (state, host) = open(steady().watermarks(MIB, 4 * MIB));
    let pool = beside(&state, host).build(()).unwrap();
    let levels = Arc::new(Mutex::new(Vec::new()));
    let (seen, own) = (Arc::clone(&levels), pool.clone());
    state.on_pressure(move |event| {
        seen.lock().unwrap().push((event.level(), own.try_acquire(1).err().map(|e| e.cause())));
    });
    let staged = pool.try_acquire(4 * MIB).unwrap();
    let block = Block::new(host, 4 * MIB).unwrap();
    drop(staged);
    drop(block);
    let reentrant = Some(Cause::Reentrant);
    let expected = [(PressureLevel::High, reentrant), (PressureLevel::Low, reentrant)];
    assert_eq!(*levels.lock().unwrap(), expected);
}

#[test]
fn threads_on_both_pools_share_a_tight_limit() {
    let ((state, host), device) = (open(steady().limit(8 * MIB)), Device::with_room(3 * MIB));
    let pool = beside(&state, host).build(Arc::clone(&device)).unwrap();
    thread::scope(|scope| {
        for mark in 1..=4_u8 {
            let pool = &pool;
            scope.spawn(move || {
                for round in 0..40 {
                    let len = [4 * KIB, 100 * KIB, MIB, 2 * MIB][(round + usize::from(mark)) % 4];
                    let mut buffer = pool.acquire(len, HANG).unwrap();
                    buffer.fill(mark);
                    thread::yield_now();
                    assert!(buffer.iter().step_by(KIB).all(|&byte| byte == mark));
                    drop(buffer);
                    Block::new(host.when_full(PATIENT), len).unwrap();
                }
            });
        }
    });
    state.trim();
    let stats = host.stats();
    assert_eq!((stats.live_bytes(), stats.held_bytes(), device.bytes()), (0, 0, 0));
    assert!(stats.held_peak_bytes() <= 8 * MIB);
}

#[test]
fn a_pool_at_its_own_limit_leaves_anothers_reservation_alone() {
    let (state, host) = open(steady());
    let full = beside(&state, host).limit(MIB).build(()).unwrap();
    let reserved = beside(&state, host).build(()).unwrap();
    reserved.reserve(8, MIB).unwrap();
    let _only = full.try_acquire(MIB).unwrap();
    for patience in [Duration::ZERO, Duration::from_millis(5)] {
        assert_eq!(full.acquire(MIB, patience).unwrap_err().cause(), Cause::StagingFull);
    }
    assert_eq!(reserved.held_bytes(), 8 * MIB);
}

#[test]
fn a_request_is_not_refused_while_another_takes_back_staged_memory() {
    /// Takes a while to unregister, as a driver does, and says when it begins.
    struct Slow(mpsc::Sender<()>);
    impl Visitor for Slow {
        type Token = ();

        fn register(&self, _: Region) -> io::Result<()> {
            Ok(())
        }

        fn unregister(&self, _: Region, (): ()) {
            self.0.send(()).unwrap();
            thread::sleep(Duration::from_millis(50));
        }
    }
    // A request gives another thread only so long, so a stalled round is repeated.
    const GRACE: Duration = Duration::from_millis(200);
    wait_until(|| {
        let ((state, host), (begins, began)) = (open(steady().limit(8 * MIB)), mpsc::channel());
        let pool = beside(&state, host).build(Slow(begins)).unwrap();
        pool.reserve(1, 8 * MIB).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| Block::new(host, 2 * MIB).unwrap());
            began.recv_timeout(HANG).unwrap();
            let started = Instant::now();
            let second = Block::new(host, 2 * MIB);
            assert!(second.is_ok() || started.elapsed() >= GRACE, "{second:?}");
            second.is_ok()
        })
    });
}

/// The older lacks room to register, so it has no place in the node's queue. It stays away until
/// the newer has come first in both queues, and then takes back its place in their own.
#[test]
fn two_waiters_of_one_pool_do_not_wait_for_each_other() {
    let (state, host) = open(steady().limit(4 * MIB));
    let pool = beside(&state, host).limit(3 * MIB).build(()).unwrap();
    let context = &mut Context::from_waker(Waker::noop());
    let (staged, block) = (pool.try_acquire(2 * MIB).unwrap(), Block::new(host, 2 * MIB).unwrap());
    let mut older = pin!(pool.acquire_async(2 * MIB, Duration::MAX));
    let mut newer = pin!(pool.acquire_async(MIB, Duration::MAX));

    assert!(older.as_mut().poll(context).is_pending());
    wait_until(|| {
        assert!(newer.as_mut().poll(context).is_pending());
        Block::new(host, MIB).unwrap_err().cause() == Cause::Queued
    });
    drop((staged, block));
    let mut is_either_served =
        || older.as_mut().poll(context).is_ready() || newer.as_mut().poll(context).is_ready();
    assert!((0..3).any(|_| is_either_served()), "nobody was served on an empty node");
}

#[test]
fn cached_blocks_do_not_pass_for_a_used_up_limit() {
    let (state, host) = open(steady());
    let device = Device::with_room(2 * MIB);
    let limited = beside(&state, host).limit(2 * MIB).build(Arc::clone(&device)).unwrap();
    let idle = beside(&state, host).build(Arc::clone(&device)).unwrap();
    idle.reserve(1, MIB).unwrap();
    drop([(); 2].map(|()| limited.try_acquire(4 * KIB).unwrap()));
    assert_eq!(limited.try_acquire(2 * MIB).unwrap().len(), 2 * MIB);
}

#[test]
fn one_request_takes_back_both_memory_and_room_to_register() {
    let ((state, host), (other_state, other_host)) =
        (open(steady().limit(4 * MIB)), open(steady()));
    let device = Device::with_room(MIB);
    let idle = beside(&other_state, other_host).build(Arc::clone(&device)).unwrap();
    idle.reserve(1, MIB).unwrap();
    drop(Block::new(host, 4 * MIB).unwrap());
    let pool = beside(&state, host).build(Arc::clone(&device)).unwrap();
    assert_eq!(pool.try_acquire(MIB).unwrap().len(), MIB);
}

#[test]
fn a_request_that_gets_under_its_own_limit_still_takes_back_memory() {
    let (state, host) = open(steady().limit(4 * MIB));
    let pool = beside(&state, host).limit(2 * MIB).build(()).unwrap();
    drop([(); 2].map(|()| pool.try_acquire(4 * KIB).unwrap()));
    drop(Block::new(host, 3 * MIB).unwrap());
    assert_eq!(pool.try_acquire(2 * MIB).unwrap().len(), 2 * MIB);
}
