//! The awkward moments of a Rust program's life, each in a process that runs only that test.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;
use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{fs, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use numapool::staging::StagingPool;
use numapool::{ErrorKind, NumaAlloc, ProcessState};

use crate::ALLOCATOR;
use crate::child::alone;

const MIB: usize = 1 << 20;

fn churn() {
    let blocks: Vec<_> = (3..17).map(|bits| black_box(vec![bits; 1 << bits])).collect();
    assert!(blocks.iter().zip(3_u8..).all(|(block, bits)| block.last() == Some(&bits)));
}

fn live_bytes() -> usize {
    NumaAlloc::stats().iter().map(|node| node.live_bytes()).sum()
}

fn own_status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.split_once(field).unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<usize>().unwrap() << 10
}

static EARLY: OnceLock<String> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn allocate() {
        EARLY.get_or_init(|| "early".repeat(1000));
    }
    allocate
};

#[test]
fn allocation_before_main() {
    assert_eq!(EARLY.get(), Some(&"early".repeat(1000)));
}

#[test]
fn allocation_after_thread_destructors() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn last_words(_: *mut c_void) {
        churn();
        RUNS.fetch_add(1, SeqCst);
    }
    alone(|| {
        // Destructors run in the order of their keys, and the allocator has made its own.
        let mut key = 0;
        // SAFETY: writes one key, and the destructor ignores its argument.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(last_words)) }, 0);
        // SAFETY: the key is valid, and its value is never followed.
        let arm = move || unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        let live = live_bytes();
        (0..100).for_each(|_| _ = thread::spawn(move || (churn(), arm())).join().unwrap());
        assert_eq!(RUNS.load(SeqCst), 100);
        assert!(live_bytes() < live + 4096);
    });
}

#[test]
fn a_thousand_forks_while_threads_allocate() {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    alone(|| {
        let keep_busy = || {
            while !IS_OVER.load(SeqCst) {
                churn();
                NumaAlloc::trim();
            }
        };
        let threads = [thread::spawn(keep_busy), thread::spawn(keep_busy)];
        for _ in 0..1000 {
            // SAFETY: the child takes no lock but the allocator's, which is what is being tested.
            let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
                let has_failed = std::panic::catch_unwind(churn).is_err();
                // SAFETY: has no precondition.
                unsafe { libc::_exit(has_failed.into()) }
            };
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
        }
        IS_OVER.store(true, SeqCst);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn ten_thousand_threads_leave_nothing_behind() {
    alone(|| {
        // One huge page is as large as the growth that this looks for.
        nix::sys::prctl::set_thp_disable(true).unwrap();
        let run_threads = |count| {
            for _ in 0..count / 4 {
                [churn; 4].map(thread::spawn).into_iter().for_each(|it| it.join().unwrap());
            }
        };
        run_threads(1000);
        let (resident, live) = (own_status("VmRSS:"), live_bytes());
        run_threads(10_000);
        assert!(own_status("VmRSS:") < resident + 2 * MIB);
        assert!(live_bytes() < live + 4096);
    });
}

#[test]
fn running_out_of_address_space_gives_null() {
    alone(|| {
        // Another node's pool may have address space left, for more small blocks than the list holds.
        let _on_node = NumaAlloc::allocate_on(crate::support::usable_node()).unwrap();
        let mut blocks = Vec::with_capacity(200_000);
        let (_, hard) = getrlimit(Resource::RLIMIT_AS).unwrap();
        setrlimit(Resource::RLIMIT_AS, (own_status("VmSize:") + 64 * MIB) as u64, hard).unwrap();
        for layout in (4..26).rev().map(|bits| Layout::from_size_align(1 << bits, 8).unwrap()) {
            // SAFETY: the size is not zero.
            let next = || Some(unsafe { ALLOCATOR.alloc(layout) }).filter(|it| !it.is_null());
            blocks.extend(std::iter::from_fn(next).map(|block| (block, layout)));
        }
        let was_refused = black_box(&mut Vec::<u8>::new()).try_reserve(MIB).is_err();
        // SAFETY: each block came from this allocator with this layout.
        blocks.drain(..).for_each(|(block, layout)| unsafe { ALLOCATOR.dealloc(block, layout) });
        assert!(was_refused && NumaAlloc::stats().iter().any(|node| node.failures() > 0));
        churn();
    });
}

#[test]
fn watermarks_follow_the_heap() {
    alone(|| {
        let node = crate::support::usable_node();
        let _on_node = NumaAlloc::allocate_on(node).unwrap();
        let stats = || NumaAlloc::stats().into_iter().find(|it| it.node() == node).unwrap();
        drop(black_box(vec![1_u8; 20 * MIB]));
        // The peak may lack what the harness's thread has not yet published.
        assert!(stats().peak_bytes() > 20 * MIB - (256 << 10) && stats().live_bytes() < MIB);
        assert!(NumaAlloc::trim() >= 19 * MIB);
        NumaAlloc::reset_peaks();
        assert!(stats().peak_bytes() < MIB && stats().held_peak_bytes() < 8 * MIB);
        assert_eq!(NumaAlloc::allocate_on(5000).unwrap_err().kind(), ErrorKind::UnknownNode);
    });
}

#[test]
fn decay_lets_visitors_be_added_beside_a_staged_buffer() {
    alone(|| {
        let state = ProcessState::new().unwrap();
        let pool = StagingPool::on(&state, crate::support::usable_node()).build(()).unwrap();
        let _staged = pool.try_acquire(4096).unwrap();
        // Enough calls, over long enough, that one of their allocations is due for decay.
        for _ in 0..1000 {
            thread::sleep(std::time::Duration::from_millis(1));
            state.add_visitor(|_| Ok(()), |_| {}).unwrap();
        }
    });
}
