//! Staging pools: their placement, their registration and the memlock limit.

use std::fs::{self, File};
use std::io::{self, Write};
use std::time::Duration;

use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Uid, setuid};
use numa_tests::Machine::{PciDevice, TwoNodes};
use numa_tests::{Child, Exit, MIB, Test, nodes, pages, sys};
use numapool::staging::{Mlock, Ring, StagedBuffer, StagingPool, Visitor};
use numapool::{AllocError, Cause, ProcessState, Region, Snapshot};

mod forks;
#[allow(unsafe_code)]
mod rings;

const KIB: usize = 1 << 10;

pub fn tests() -> Vec<Test> {
    let own = vec![
        Test::guest_only(a_disks_pool_lies_on_its_node_and_serves_direct_reads, &[PciDevice]),
        Test::guest_only(a_full_node_refuses_and_recovers, &[TwoNodes]),
        Test::guest_only(staged_bytes_show_once_from_inside_and_outside, &[TwoNodes]),
        Test::guest_only(mlock_locks_regions_until_they_go, &[TwoNodes]),
        Test::guest_only(the_memlock_limit_is_nearly_filled_and_then_named, &[TwoNodes]),
    ];
    own.into_iter().chain(rings::tests()).chain(forks::tests()).collect()
}

fn until_refused<T>(pool: &StagingPool<T>, len: usize) -> (Vec<StagedBuffer<T>>, AllocError) {
    let mut buffers = Vec::new();
    loop {
        match pool.try_acquire(len) {
            Ok(buffer) => buffers.push(buffer),
            Err(error) => return (buffers, error),
        }
    }
}

/// No byte is zero, and no two pages nearby are alike.
fn pattern(len: usize) -> Vec<u8> {
    (1..=251).collect::<Vec<u8>>().repeat(len / 251 + 1)[..len].to_vec()
}

fn file_with(contents: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(contents).unwrap();
    file
}

fn read<T>(ring: &mut Ring<T>, file: &File, buffer: StagedBuffer<T>) -> StagedBuffer<T> {
    ring.read(file, 0, buffer);
    ring.wait().unwrap().unwrap().into_transferred().unwrap()
}

/// A figure of `/proc/self/status`, in bytes.
fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * KIB
}

fn a_disks_pool_lies_on_its_node_and_serves_direct_reads() {
    use std::os::unix::fs::OpenOptionsExt;

    let disk = nodes::disk_off_the_first_node().unwrap();
    assert_eq!(disk.node, Some(1));
    sys::move_to_node(0);
    let (state, mut ring) = (ProcessState::new().unwrap(), Ring::new(4).unwrap());
    let path = format!("/dev/{}", disk.name);
    let device = File::options().read(true).custom_flags(libc::O_DIRECT).open(path).unwrap();
    for name in [&disk.pci, &disk.name] {
        let pool = StagingPool::near(&state, name).build((Mlock, ring.fixed_buffers())).unwrap();
        for len in [4 * KIB, 12 * KIB, 100 * KIB, 3 * MIB] {
            let mut buffer = pool.try_acquire(len).unwrap();
            buffer.fill(1);
            let buffer = read(&mut ring, &device, buffer);
            assert!(*buffer == vec![0; len], "the disk holds zeros");
            pages::assert_on(1, &buffer);
        }
    }
}

fn a_full_node_refuses_and_recovers() {
    let (state, ring) = (ProcessState::new().unwrap(), Ring::<()>::new(1).unwrap());
    let pool = StagingPool::on(&state, 1).zeroed(false).build(ring.fixed_buffers()).unwrap();
    let (buffers, error) = until_refused(&pool, 8 * MIB);
    assert_eq!(error.cause(), Cause::NodeFull, "{error}");
    assert!(buffers.len() >= 16, "only {} buffers: {error}", buffers.len());
    buffers.iter().for_each(|buffer| pages::assert_on(1, buffer));
    assert_eq!(status("VmPin:"), pool.held_bytes());

    drop(buffers);
    // Idle staging regions are unregistered when the node's pool needs the room.
    numapool::Buffer::<u8>::zeroed(state.pool(1).unwrap(), 64 * MIB).unwrap();
    assert_eq!((pool.held_bytes(), status("VmPin:")), (0, 0));
}

fn staged_bytes_show_once_from_inside_and_outside() {
    let state = ProcessState::with_config(numapool::PoolConfig::new().limit(32 * MIB)).unwrap();
    let pools = [(); 2].map(|()| StagingPool::on(&state, 1).limit(8 * MIB).build(()).unwrap());
    let _kept = pools[0].try_acquire(2 * MIB).unwrap();
    pools[1].try_acquire(3 * MIB).unwrap();
    drop(pools);
    for snapshot in [Snapshot::current(), Snapshot::of_process(std::process::id()).unwrap()] {
        let [row] = snapshot.pools() else { panic!("{snapshot:?}") };
        let stats = row.stats();
        let bytes = [stats.live_bytes(), stats.peak_bytes(), stats.held_bytes()];
        assert_eq!(bytes, [2 * MIB, 5 * MIB, 2 * MIB]);
        assert_eq!((stats.limit_bytes(), stats.allocations()), (Some(32 * MIB), 2));
    }
}

fn mlock_locks_regions_until_they_go() {
    let state = ProcessState::new().unwrap();
    let pool = StagingPool::on(&state, 1).build(Mlock).unwrap();
    pool.reserve(6, MIB).unwrap();
    assert_eq!(status("VmLck:"), 6 * MIB);
    let buffer = pool.try_acquire(MIB).unwrap();
    pool.trim();
    assert_eq!(status("VmLck:"), buffer.region().bytes());
    pages::assert_on(1, &buffer);
    drop((pool, buffer));
    assert_eq!(status("VmLck:"), 0);
}

/// Locks regions, and says no more of a failure than a device's driver does.
struct Driver;

impl Visitor for Driver {
    type Token = ();

    fn register(&self, region: Region) -> io::Result<()> {
        Mlock.register(region).or(Err(io::Error::from_raw_os_error(libc::ENOMEM)))
    }

    fn unregister(&self, region: Region, (): ()) {
        Mlock.unregister(region, ());
    }
}

fn the_memlock_limit_is_nearly_filled_and_then_named() {
    fn fill(call: &str, visitor: impl Visitor) {
        let state = ProcessState::new().unwrap();
        let pool = StagingPool::on(&state, 0).zeroed(false).build(visitor).unwrap();
        let assert_named = |error: AllocError, cause| {
            let text = error.to_string();
            assert_eq!(error.cause(), cause, "{text}");
            let words = [call, "RLIMIT_MEMLOCK of 8", "ulimit -l"];
            assert!(words.iter().all(|word| text.matches(word).count() == 1), "{text}");
        };
        assert_named(pool.acquire(9 * MIB, Duration::MAX).unwrap_err(), Cause::TooLarge);
        for len in [sys::page_size(), 64 * KIB, MIB] {
            let (mut buffers, error) = until_refused(&pool, len);
            assert!(buffers.len() * len >= 7 * MIB, "only {} of {len}", buffers.len());
            assert_named(error, Cause::MemoryLock);
            buffers.pop();
            pool.try_acquire(len).unwrap();
        }
    }
    // io_uring counts by user, and lets go of a closed ring's pages only later.
    let as_user = |user, body: fn()| {
        let exit = Child::run(|| {
            setrlimit(Resource::RLIMIT_MEMLOCK, 8 << 20, 8 << 20).unwrap();
            setuid(Uid::from_raw(user)).unwrap();
            body();
        });
        assert_eq!(exit, Exit::Success);
    };
    as_user(1001, || fill("mlock cannot", Mlock));
    as_user(1002, || fill("io_uring", Ring::<()>::new(8).unwrap().fixed_buffers()));
    as_user(1003, || fill("cannot lock", (Mlock, Ring::<()>::new(8).unwrap().fixed_buffers())));
    as_user(1004, || fill("ENOMEM", Driver));
    // What idles on one node makes way for the other.
    as_user(1005, || {
        let state = ProcessState::new().unwrap();
        let pools = [0, 1].map(|node| StagingPool::on(&state, node).build(Mlock).unwrap());
        for pool in pools.iter().cycle().take(4) {
            pool.try_acquire(6 * MIB).unwrap();
            assert_eq!(status("VmLck:"), 6 * MIB);
        }
    });
}
