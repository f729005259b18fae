//! The paths that only several nodes take, for a guest whose clock counts instructions. Each case
//! gives nanoseconds, which there are instructions, the kernel's included.

use std::thread;

use crate::heap::{Block, Heap};
use crate::probes::{start_idle_threads, written};
use crate::workloads::{KIB, MIB, time_per};

/// A CPU of each of the guest's nodes. The second node is the small one.
const CPUS: [usize; 2] = [0, 2];

#[allow(unsafe_code)]
fn pin(cpu: usize) {
    // SAFETY: the set is plain bits, and is passed with its size.
    let status = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    assert_eq!(status, 0, "there is no CPU {cpu}");
}

/// A round in which a thread that is not pinned takes, touches and frees 32 MiB.
pub(crate) fn scratch(heap: impl Heap) -> Vec<f64> {
    let rounds =
        |count| time_per(count, || (0..count).for_each(|_| written(heap, 32 * MIB).free(heap)));
    rounds(4);
    vec![rounds(40)]
}

/// The free of a block of 64 B that is of this thread's node, and of one that is of the other.
pub(crate) fn frees(heap: impl Heap) -> Vec<f64> {
    const BLOCKS: usize = 200_000;
    pin(CPUS[0]);
    let from = |cpu| {
        let allocate = move || {
            pin(cpu);
            (0..BLOCKS).map(|_| Block::new(heap, 64)).collect::<Vec<_>>()
        };
        let mut blocks = thread::spawn(allocate).join().expect("a workload panicked");
        Block::new(heap, 64).free(heap);
        time_per(BLOCKS, || blocks.drain(..).for_each(|block| block.free(heap)))
    };
    CPUS.map(from).into()
}

/// Beside 32 idle threads, blocks of 256 B and of 64 KiB are allocated and freed in batches: first
/// on a roomy node, and then on the same node once it is full.
pub(crate) fn spills(heap: impl Heap) -> Vec<f64> {
    pin(CPUS[1]);
    start_idle_threads(heap, 32);
    let mut batch = Vec::with_capacity(4096);
    let mut measure = |(size, length, batches): (u32, usize, usize)| {
        let mut run = |batches: usize| {
            time_per(batches * length, || {
                for _ in 0..batches {
                    batch.extend((0..length).map(|_| Block::new(heap, size)));
                    batch.drain(..).for_each(|block| block.free(heap));
                }
            })
        };
        run(2);
        run(batches)
    };
    let cases = [(256, 4096, 100), (64 * KIB, 64, 1000)];
    let roomy = cases.map(&mut measure);
    // More than the node has, and the gaps that large blocks leave are filled too.
    let filling = [(MIB, 260), (64 * KIB, 200), (256, 20_000)];
    let _kept: Vec<Vec<_>> =
        filling.map(|(size, count)| (0..count).map(|_| written(heap, size)).collect()).into();
    let full = cases.map(&mut measure);
    vec![roomy[0], full[0], roomy[1], full[1]]
}
