//! Big buffers as a user sees them on any machine. numa-tests has the kernel judge placement.

use std::ffi::CString;
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier, Mutex};

use numapool::staging::StagingPool;
use numapool::{
    BigBuffer, BigBufferBuilder, Buffer, Cause, Error, ErrorKind, Interleaved, NodePool, Pages,
    Partitioned, Policy, PressureLevel, ProcessState, Region, Replicated, workers,
};

use crate::support::{MIB, assert_error, open, steady};

/// Each makes a buffer of so many bytes, and checks what it holds.
type Make = fn(&BigBufferBuilder<'_>, usize) -> Result<Box<dyn Send + Sync>, Error>;
const KINDS: [Make; 4] = [
    |builder, bytes| builder.zeroed(bytes).map(|it: BigBuffer<u8>| written(it, bytes)),
    |builder, bytes| builder.interleaved(bytes).map(|it: Interleaved<u8>| written(it, bytes)),
    |builder, bytes| builder.partitioned(bytes).map(|it: Partitioned<u8>| written(it, bytes)),
    |builder, bytes| {
        let source: Vec<u8> = (0..bytes).map(|index| (index % 251) as u8).collect();
        let copies: Replicated<u8> = builder.replicated(&source)?;
        assert!(copies.local() == source);
        Ok(Box::new(copies))
    },
];

fn written(
    mut buffer: impl AsMut<[u8]> + Send + Sync + 'static,
    len: usize,
) -> Box<dyn Send + Sync> {
    assert!(*buffer.as_mut() == vec![0; len]);
    buffer.as_mut().fill(0xa5);
    Box::new(buffer)
}

fn on<'a>(state: &'a ProcessState, pool: NodePool) -> BigBufferBuilder<'a> {
    BigBufferBuilder::new(state).node(pool.node())
}

fn live_and_held(pool: NodePool) -> (usize, usize) {
    (pool.stats().live_bytes(), pool.stats().held_bytes())
}

#[track_caller]
fn cause<T>(outcome: Result<T, Error>) -> Cause {
    outcome.err().unwrap().alloc_error().unwrap().cause()
}

#[test]
fn every_kind_counts_while_it_lives_and_may_outlive_its_state() {
    for make in KINDS {
        let (state, pool) = open(steady());
        let buffer = make(&on(&state, pool), 4 * MIB).unwrap();
        drop(state);
        assert_eq!(live_and_held(pool), (4 * MIB, 4 * MIB));
        std::thread::spawn(|| drop(buffer)).join().unwrap();
        let stats = pool.stats();
        assert_eq!(live_and_held(pool), (0, 0));
        assert_eq!((stats.peak_bytes(), stats.held_peak_bytes()), (4 * MIB, 4 * MIB));
        assert_eq!((stats.allocations(), stats.frees()), (1, 1));
    }
}

#[test]
fn any_size_works_with_any_pages_and_threads() {
    let state = ProcessState::new().unwrap();
    for (pages, threads) in
        [(Pages::Base, 2), (Pages::Transparent, usize::MAX), (Pages::Explicit, 1)]
    {
        let builder = BigBufferBuilder::new(&state).pages(pages).threads(threads);
        for bytes in [0, 1, 4097, 9 * MIB + 1] {
            KINDS.iter().for_each(|make| drop(make(&builder, bytes).unwrap()));
        }
        let buffer = builder.zeroed::<u8>(4 * MIB).unwrap();
        assert_eq!(buffer.backing().fallback().is_some(), buffer.backing().pages() != pages);
        assert_eq!(builder.partitioned::<()>(usize::MAX).unwrap().len(), usize::MAX);
    }
    assert!(state.stats().iter().all(|stats| stats.held_bytes() == 0));
}

#[test]
fn a_limit_refuses_every_kind_but_only_after_idle_memory_is_reclaimed() {
    for (make, policy) in KINDS.into_iter().zip([Policy::Strict, Policy::Preferred].repeat(2)) {
        let (state, pool) = open(steady().limit(4 * MIB).policy(policy));
        assert_eq!(cause(make(&on(&state, pool), 5 * MIB)), Cause::TooLarge);
        let block = Buffer::filled(pool, 3 * MIB, 1u8).unwrap();
        assert_eq!(cause(make(&on(&state, pool), 2 * MIB)), Cause::Limit);
        assert_eq!((live_and_held(pool), pool.stats().failures()), ((3 * MIB, 3 * MIB), 2));

        drop(block);
        let _all = make(&on(&state, pool), 4 * MIB).unwrap();
        assert_eq!(Buffer::filled(pool, 1, 1u8).unwrap_err().cause(), Cause::Limit);
    }
}

#[test]
fn racing_threads_never_pass_the_limit() {
    let (state, pool) = open(steady().limit(3 * MIB));
    let all_have_tried = Barrier::new(KINDS.len());
    let race = |make: Make| {
        let outcome = make(&on(&state, pool), MIB);
        all_have_tried.wait();
        outcome.err().map(|error| error.alloc_error().unwrap().cause())
    };
    let refusals: Vec<_> = std::thread::scope(|scope| {
        let threads = KINDS.map(|make| scope.spawn(move || race(make)));
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(refusals, [Cause::Limit]);
    assert_eq!((live_and_held(pool), pool.stats().held_peak_bytes()), ((0, 0), 3 * MIB));
}

#[test]
fn a_staging_pool_gives_up_only_its_idle_regions() {
    crate::staging::take_turn();
    let (state, pool) = open(steady().limit(4 * MIB));
    let staging = StagingPool::on(&state, pool.node()).build(()).unwrap();
    let staged = staging.try_acquire(2 * MIB).unwrap();
    assert_eq!(cause(on(&state, pool).zeroed::<u8>(3 * MIB)), Cause::Limit);
    drop(staged);
    let _big = on(&state, pool).zeroed::<u8>(3 * MIB).unwrap();
    assert_eq!(staging.held_bytes(), 0);
    assert_eq!(staging.try_acquire(2 * MIB).unwrap_err().cause(), Cause::Limit);
}

#[test]
fn pressure_callbacks_hear_of_big_buffers_and_may_evict_them() {
    let (state, pool) = open(steady().limit(4 * MIB));
    let cache = Arc::new(Mutex::new(Some(on(&state, pool).zeroed::<u8>(3 * MIB).unwrap())));
    let (evictable, levels) = (Arc::clone(&cache), Arc::new(Mutex::new(Vec::new())));
    let heard = Arc::clone(&levels);
    state.on_pressure(move |event| {
        heard.lock().unwrap().push(event.level());
        evictable.lock().unwrap().take();
    });
    drop(on(&state, pool).zeroed::<u8>(4 * MIB).unwrap());
    assert!(cache.lock().unwrap().is_none());
    assert_eq!(*levels.lock().unwrap(), [PressureLevel::High, PressureLevel::Low]);
}

#[test]
fn dropping_a_big_buffer_lets_a_waiter_through() {
    let (state, pool) = open(steady().limit(4 * MIB));
    let buffer = on(&state, pool).zeroed::<u8>(4 * MIB).unwrap();
    let patient = pool.when_full(crate::support::PATIENT);
    let waiter = std::thread::spawn(move || Buffer::filled(patient, MIB, 1u8).map(drop));
    crate::support::wait_until(|| pool.stats().waiters() == 1);
    drop(buffer);
    waiter.join().unwrap().unwrap();
}

#[test]
fn bad_settings_name_their_remedy() {
    let state = ProcessState::new().unwrap();
    let builder = || BigBufferBuilder::new(&state);
    let invalid = ErrorKind::InvalidInput;
    assert_error(builder().threads(0).zeroed::<u8>(1), invalid, "1 or more");
    assert_error(builder().nodes([0u32; 0]).interleaved::<u8>(1), invalid, "choose among");
    assert_error(builder().nodes([0, 1]).zeroed::<u8>(1), invalid, "interleaved");
    assert_error(builder().node(5000).partitioned::<u8>(1), ErrorKind::UnknownNode, "5000");
    for len in [usize::MAX, usize::MAX / 8, 1 << 44] {
        assert_eq!(cause(builder().interleaved::<u64>(len)), Cause::TooLarge);
    }
}

#[test]
fn workers_get_each_element_once_and_a_panic_is_passed_on() {
    let state = ProcessState::new().unwrap();
    for len in [0, 1, 100_003] {
        let mut buffer = BigBufferBuilder::new(&state).partitioned::<[u32; 3]>(len).unwrap();
        let number = |mut part: numapool::NodePart<'_, [u32; 3]>| {
            part.range().zip(part.iter_mut()).for_each(|(index, it)| it[2] += index as u32);
            part.len()
        };
        assert_eq!(buffer.for_each_part(number).unwrap().iter().sum::<usize>(), len);
        assert_eq!(buffer.for_each_chunk(number).unwrap().iter().sum::<usize>(), len);
        assert!(buffer.iter().zip(0..).all(|(it, index)| *it == [0, 0, 2 * index]));
        let panics = std::panic::AssertUnwindSafe(|| buffer.for_each_part(|_| panic!("work")));
        assert!(std::panic::catch_unwind(panics).is_err());
    }
}

#[test]
#[allow(unsafe_code)]
fn a_file_is_replicated_whole_or_refused_with_the_reason() {
    let (state, directory) = (ProcessState::new().unwrap(), tempfile::tempdir().unwrap());
    let (builder, path) = (BigBufferBuilder::new(&state), |name| directory.path().join(name));
    let weights: Vec<f32> = (0..5000).map(|index| index as f32).collect();
    for expected in [&weights[..], &[]] {
        std::fs::write(path("good"), bytemuck::cast_slice(expected)).unwrap();
        let copies = builder.replicated_file::<f32>(path("good")).unwrap();
        let found = workers::on_every_node(|_| copies.local() == expected).unwrap();
        assert!(found.iter().all(|&(_, is_equal)| is_equal));
    }

    std::fs::write(path("ragged"), [0; 7]).unwrap();
    let pipe = CString::new(path("pipe").into_os_string().into_encoded_bytes()).unwrap();
    // SAFETY: the path is a C string.
    assert_eq!(unsafe { libc::mkfifo(pipe.as_ptr(), 0o600) }, 0);
    for (path, words) in [
        (path("ragged"), "7 bytes are not a whole number of 4-byte elements"),
        (path("gone\x1b[2J"), r"gone\u{1b}[2J"),
        (path(""), "directory"),
        (path("pipe"), "pipe"),
        ("/proc/self/status".into(), "misstates its size"),
    ] {
        assert_error(builder.replicated_file::<f32>(path), ErrorKind::File, words);
    }
    assert_error(builder.replicated_file::<()>(path("ragged")), ErrorKind::File, "0-byte");
    assert!(state.stats().iter().all(|stats| stats.held_bytes() == 0));
}

#[test]
fn a_move_takes_the_figures_along_or_changes_nothing() {
    let ((state, source), (_other, target)) = (open(steady()), open(steady().limit(3 * MIB)));
    let mut big = on(&state, source).zeroed::<u8>(2 * MIB).unwrap();
    big.fill(3);
    let counted = Arc::new(());
    let mut small = Buffer::filled(source, 2 * MIB / 8, Arc::clone(&counted)).unwrap();

    big.move_to(target).unwrap();
    let address = small.as_ptr();
    assert_eq!(cause(small.move_to(target)), Cause::Limit);
    assert_eq!((small.as_ptr(), *small.allocator()), (address, source));
    assert_eq!([source, target].map(|pool| pool.stats().live_bytes()), [2 * MIB; 2]);

    big.move_to(source).unwrap();
    small.move_to(target).unwrap();
    small.move_to(target).unwrap();
    let address = big.as_ptr();
    assert_eq!(cause(big.move_to(target)), Cause::Limit);
    assert!(big.as_ptr() == address && *big == [3; 2 * MIB]);
    assert_eq!(Arc::strong_count(&counted), small.len() + 1);
    drop(small);
    assert_eq!(Arc::strong_count(&counted), 1);
    assert_eq!([source, target].map(|pool| pool.stats().live_bytes()), [2 * MIB, 0]);
}

#[test]
#[allow(unsafe_code)]
fn elements_are_dropped_once_even_after_a_move() {
    static DROPS: AtomicUsize = AtomicUsize::new(0);
    struct Counted(#[expect(dead_code, reason = "gives it a size")] u8);
    // SAFETY: zero is a valid `u8`.
    unsafe impl bytemuck::Zeroable for Counted {}
    impl Drop for Counted {
        fn drop(&mut self) {
            DROPS.fetch_add(1, Relaxed);
        }
    }
    let ((state, source), (_other, target)) = (open(steady()), open(steady()));
    let mut buffer = on(&state, source).pages(Pages::Explicit).zeroed::<Counted>(100).unwrap();
    assert!(buffer.backing().fallback().unwrap().contains("destructors"), "{buffer:?}");
    buffer.move_to(target).unwrap();
    drop(buffer);
    assert_eq!(DROPS.load(Relaxed), 100);
}

#[test]
fn visitors_see_big_buffers_and_what_they_have_seen_cannot_move() {
    let ((state, pool), (_other, target)) = (open(steady()), open(steady()));
    let registered = Arc::new(AtomicUsize::new(0));
    let (up, down) = (Arc::clone(&registered), Arc::clone(&registered));
    let register = move |region: Region| {
        if region.bytes() == 5 * MIB {
            return Err(io::Error::other("no keys left"));
        }
        up.fetch_add(region.bytes(), Relaxed);
        Ok(())
    };
    state.add_visitor(register, move |region| _ = down.fetch_sub(region.bytes(), Relaxed)).unwrap();
    assert_error(on(&state, pool).zeroed::<u8>(5 * MIB), ErrorKind::Alloc, "no keys left");
    assert_eq!(live_and_held(pool), (0, 0));

    let mut big = on(&state, pool).zeroed::<u8>(MIB).unwrap();
    assert_eq!(registered.load(Relaxed), MIB);
    assert_error(big.move_to(target), ErrorKind::Registered, "copy into it");
    let mut small = Buffer::filled(pool, 100, 1u8).unwrap();
    assert_error(small.move_to(target), ErrorKind::Registered, "copy into it");
    drop((state, small));
    assert_eq!(registered.load(Relaxed), MIB);
    drop(big);
    assert_eq!(registered.load(Relaxed), 0);
}
