//! Staging pools and their visitors. What needs io_uring or `mlock` is tested in guests.

use std::collections::HashMap;
use std::io::{self, ErrorKind::QuotaExceeded};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use numapool::staging::{StagedBuffer, StagingBuilder, StagingPool, Visitor};
use numapool::{
    Cause, ErrorKind, NodePool, Policy, PoolConfig, PressureLevel, ProcessState, Region,
};

use crate::support::{
    Block, HANG, KIB, MIB, PATIENT, assert_error, least_limit, page_size, steady, wait_until,
};

#[cfg(feature = "bytes")]
mod as_bytes;
mod other_nodes;
mod sharing;
mod visitors;

/// Numbers regions, as a device gives out keys, and takes only so many bytes.
struct Device {
    room: usize,
    state: Mutex<Keys>,
}

#[derive(Default)]
struct Keys {
    out: HashMap<Region, usize>,
    issued: usize,
    /// A panic in a visitor is caught, so faults are noted for later.
    strays: Vec<Region>,
}

impl Device {
    fn with_room(room: usize) -> Arc<Self> {
        Arc::new(Self { room, state: Mutex::default() })
    }

    fn new() -> Arc<Self> {
        Self::with_room(usize::MAX)
    }

    fn regions(&self) -> HashMap<Region, usize> {
        let keys = self.state.lock().unwrap();
        assert_eq!(keys.strays, [], "came twice, or went with another's key");
        keys.out.clone()
    }

    fn bytes(&self) -> usize {
        self.regions().keys().map(Region::bytes).sum()
    }

    fn issued(&self) -> usize {
        self.state.lock().unwrap().issued
    }
}

impl Visitor for Device {
    type Token = usize;

    fn register(&self, region: Region) -> io::Result<usize> {
        let keys = &mut *self.state.lock().unwrap();
        if keys.out.keys().map(Region::bytes).sum::<usize>() + region.bytes() > self.room {
            return Err(io::Error::new(QuotaExceeded, "the device is full"));
        }
        keys.issued += 1;
        if keys.out.insert(region, keys.issued).is_some() {
            keys.strays.push(region);
        }
        Ok(keys.issued)
    }

    fn unregister(&self, region: Region, key: usize) {
        let mut keys = self.state.lock().unwrap();
        if keys.out.remove(&region) != Some(key) {
            keys.strays.push(region);
        }
    }
}

/// A full device takes idle regions from every staging pool of the process, so tests with such a
/// pool take turns. A turn lasts until the test's thread ends.
pub fn take_turn() {
    static TURN: Mutex<()> = Mutex::new(());
    thread_local! {
        static HELD: MutexGuard<'static, ()> = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    }
    HELD.with(|_| ());
}

fn open(config: PoolConfig) -> (ProcessState, NodePool) {
    take_turn();
    crate::support::open(config)
}

fn beside(state: &ProcessState, host: NodePool) -> StagingBuilder<'_> {
    StagingPool::on(state, host.node())
}

fn take<T>(pool: &StagingPool<T>, count: usize, len: usize) -> Vec<StagedBuffer<T>> {
    (0..count).map(|_| pool.try_acquire(len).unwrap()).collect()
}

fn until_refused<T>(pool: &StagingPool<T>, len: usize) -> Vec<StagedBuffer<T>> {
    std::iter::from_fn(|| pool.try_acquire(len).ok()).collect()
}

#[test]
fn every_buffer_is_aligned_zeroed_and_knows_its_registration() {
    let ((state, host), device) = (open(steady().policy(Policy::Preferred)), Device::new());
    let pool = beside(&state, host).build(Arc::clone(&device)).unwrap();
    assert!(matches!(pool.policy(), Policy::Strict | Policy::FirstTouch));
    let lens = [0, 1, 4 * KIB, 5000, 20 * KIB, 33 * KIB, MIB, 3 * MIB + 1];
    for _reuse in 0..2 {
        let mut buffers: Vec<_> = lens.iter().flat_map(|&len| take(&pool, 3, len)).collect();
        for (index, buffer) in buffers.iter_mut().enumerate() {
            assert_eq!(buffer.len(), lens[index / 3]);
            assert!(buffer.as_ptr().addr().is_multiple_of(4 * KIB));
            assert!(buffer.iter().all(|&byte| byte == 0));
            buffer.fill(0xff);
            let region = buffer.region();
            assert_eq!(device.regions()[&region], *buffer.token());
            assert_eq!(region.as_ptr().addr() + buffer.offset(), buffer.as_ptr().addr());
            assert!(buffer.offset() + buffer.len() <= region.bytes());
        }
    }
    assert_eq!(device.issued(), device.regions().len(), "a region was registered again");
    assert_eq!(device.bytes(), pool.held_bytes());
}

#[test]
fn without_zeroing_a_buffer_keeps_what_it_held() {
    let (state, host) = open(steady());
    let pool = beside(&state, host).limit(MIB).zeroed(false).build(()).unwrap();
    pool.try_acquire(MIB).unwrap().fill(7);
    let mut buffer = pool.try_acquire(MIB).unwrap();
    buffer.truncate(3);
    buffer.truncate(usize::MAX);
    assert_eq!((&*buffer, buffer.capacity()), (&[7; 3][..], MIB));
    buffer.restore_len();
    assert_eq!(*buffer, vec![7; MIB]);
}

#[test]
fn a_reservation_serves_any_thread_without_growth() {
    for (count, len) in [(100, 4 * KIB), (37, 100 * KIB), (5, 3 * MIB)] {
        let ((state, host), device) = (open(steady()), Device::new());
        let pool = beside(&state, host).build(Arc::clone(&device)).unwrap();
        pool.reserve(count, len).unwrap();
        // Each buffer starts on a page.
        let least = count * len.next_multiple_of(page_size());
        assert!((least..least * 5 / 4).contains(&device.bytes()), "{count} x {len}");
        assert_eq!(host.stats().peak_bytes(), 0);
        let issued = device.issued();
        thread::scope(|scope| _ = scope.spawn(|| take(&pool, count, len)).join().unwrap());
        take(&pool, count, len);
        assert_eq!(device.issued(), issued, "{count} x {len}");
    }
}

#[test]
fn a_reservation_that_does_not_fit_keeps_nothing() {
    let ((state, host), device) = (open(steady()), Device::with_room(4 * MIB));
    let pool = beside(&state, host).build(Arc::clone(&device)).unwrap();
    assert_eq!(pool.reserve(5, MIB).unwrap_err().cause(), Cause::StagingFull);
    for (count, len) in [(usize::MAX, 1), (1, usize::MAX), (usize::MAX, usize::MAX)] {
        assert_eq!(pool.reserve(count, len).unwrap_err().cause(), Cause::TooLarge);
    }
    pool.reserve(0, usize::MAX).unwrap();
    assert_eq!((device.bytes(), host.stats().held_bytes()), (0, 0));
}

#[test]
fn a_trim_takes_only_regions_without_buffers() {
    let ((state, host), device) = (open(steady()), Device::new());
    let pool = beside(&state, host).build(Arc::clone(&device)).unwrap();
    let mut kept = take(&pool, 40, 256 * KIB).swap_remove(21);
    kept.fill(9);
    let held = pool.held_bytes();
    assert_eq!(state.trim(), held - kept.region().bytes());
    assert_eq!(device.regions(), HashMap::from([(kept.region(), *kept.token())]));
    assert!(kept.iter().all(|&byte| byte == 9));
}

#[test]
fn buffers_outlive_their_pool_and_their_state() {
    for drops_state in [false, true] {
        let ((state, host), device) = (open(steady()), Device::new());
        let pool = beside(&state, host).build(Arc::clone(&device)).unwrap();
        let mut kept = [4 * KIB, 2 * MIB].map(|len| take(&pool, 4, len).remove(0));
        let mut pool = Some(pool);
        if drops_state {
            drop(state);
            assert_eq!(pool.as_ref().unwrap().try_acquire(1).unwrap_err().cause(), Cause::Closed);
        } else {
            pool = None;
            Block::new(host, MIB).unwrap();
            host.trim();
        }
        assert_eq!(device.regions().len(), 2);
        kept.iter_mut().for_each(|buffer| buffer.fill(1));
        drop(kept);
        assert_eq!((device.bytes(), host.stats().held_bytes()), (0, 0));
        drop(pool);
        assert_eq!(Arc::strong_count(&device), 1, "the visitor is dropped");
    }
}

#[test]
fn a_pools_own_limit_is_used_in_full_and_named() {
    let (state, host) = open(steady());
    let pool = beside(&state, host).limit(30 * MIB).build(()).unwrap();
    let buffers = until_refused(&pool, 3 * MIB);
    assert_eq!(buffers.len(), 10);
    let error = pool.acquire(MIB, Duration::from_millis(5)).unwrap_err();
    assert_eq!(error.cause(), Cause::StagingFull);
    assert!(error.waited() >= Duration::from_millis(5));
    assert!(error.to_string().contains("its own limit is 30"), "{error}");
    for len in [30 * MIB + 1, usize::MAX] {
        let error = pool.acquire(len, Duration::MAX).unwrap_err();
        assert_eq!((error.cause(), error.limit_bytes()), (Cause::TooLarge, Some(30 * MIB)));
    }
    drop(buffers);
    assert_eq!(pool.try_acquire(30 * MIB).unwrap().len(), 30 * MIB);
}

#[test]
fn bad_settings_are_refused() {
    let (state, host) = open(steady());
    let near = |device| StagingPool::near(&state, device).build(());
    assert_error(near("no-such-device"), ErrorKind::UnknownDevice, "no-such-device");
    assert_error(StagingPool::on(&state, 999).build(()), ErrorKind::UnknownNode, "999");
    for limit in [64, 4 * KIB, 8 * KIB - 1] {
        let pool = beside(&state, host).limit(limit).build(());
        assert_error(pool, ErrorKind::InvalidInput, "in bytes");
    }
    state.register("my-nic", host.node()).unwrap();
    assert_eq!(near("my-nic").unwrap().node(), host.node());
}

#[test]
fn an_async_wait_is_served_by_a_drop_and_loses_nothing_if_cancelled() {
    fn sendable<F: Send>(future: F) -> F {
        future
    }
    let (state, host) = open(steady().limit(2 * MIB));
    let pool = beside(&state, host).build(()).unwrap();
    let (mut buffers, context) = (take(&pool, 2, MIB), &mut Context::from_waker(Waker::noop()));
    {
        let mut cancelled = pin!(sendable(pool.acquire_async(MIB, HANG)));
        assert!(cancelled.as_mut().poll(context).is_pending());
        assert_eq!(host.stats().waiters(), 1);
        buffers.pop();
    }
    assert_eq!((host.stats().waiters(), host.stats().live_bytes()), (0, MIB));
    buffers.push(pool.try_acquire(MIB).unwrap());

    let mut served = pin!(pool.acquire_async(MIB, Duration::MAX));
    assert!(served.as_mut().poll(context).is_pending());
    buffers.pop();
    assert!(matches!(served.poll(context), Poll::Ready(Ok(_))));
}
