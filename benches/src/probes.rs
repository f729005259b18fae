//! Measurements other than a workload's time.

use std::fs;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use crate::heap::{Block, Heap};
use crate::random::Random;
use crate::workloads::churn::{Churn, Population};
use crate::workloads::{KIB, MIB, SMALL, threads, time_per};
use crate::{latency, two_nodes};

/// A field of `/proc/self/status`, such as `VmHWM`, in MiB.
pub fn memory_mib(status: &str, field: &str) -> Option<f64> {
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

pub fn own_memory_mib(field: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("/proc must be mounted");
    memory_mib(&status, field).expect("the kernel reports memory use")
}

/// `arguments` is a probe's name and its numbers.
pub(crate) fn run(heap: impl Heap, name: &str, numbers: &[usize]) -> Option<Vec<f64>> {
    Some(match (name, numbers) {
        ("idle", []) => Vec::new(),
        ("release", []) => release(heap),
        ("growth", []) => vec![growth(heap)],
        ("node-bound", []) => {
            let sizes = (4 * KIB, MIB);
            vec![Churn { threads: 1, live: 256, sizes, operations: 50_000 }.run(heap)]
        }
        ("churn", &[threads, live, largest, operations]) => {
            let sizes = (SMALL.0, largest as u32);
            vec![Churn { threads, live, sizes, operations }.run(heap)]
        }
        ("latency", &[mib, idle, seconds]) => latency::run(heap, mib, idle, seconds as u64),
        ("trickle", &[mib, calls]) => vec![trickle(heap, mib, calls)],
        ("pairs", &[threads, operations]) => vec![threads::pairs(heap, threads, operations)],
        ("scratch", []) => two_nodes::scratch(heap),
        ("frees", []) => two_nodes::frees(heap),
        ("spills", []) => two_nodes::spills(heap),
        _ => return None,
    })
}

/// Each allocates a little, and then sleeps for good.
pub(crate) fn start_idle_threads(heap: impl Heap, count: usize) {
    let all_started = Arc::new(Barrier::new(count + 1));
    for seed in 0..count {
        let all_started = Arc::clone(&all_started);
        let idle = move || {
            (1..=16).for_each(|step| Block::new(heap, 16 * step + seed as u32 % 16).free(heap));
            all_started.wait();
            loop {
                thread::park();
            }
        };
        thread::Builder::new().stack_size(64 << 10).spawn(idle).expect("too many threads");
    }
    all_started.wait();
}

/// Resident MiB four seconds after `mib` MiB is freed, in a process that makes only so many small
/// `calls` a second.
fn trickle(heap: impl Heap, mib: usize, calls: usize) -> f64 {
    let blocks: Vec<_> = (0..16 * mib).map(|_| written(heap, 64 * KIB)).collect();
    blocks.into_iter().for_each(|block| block.free(heap));
    for _ in 0..2 * calls {
        Block::new(heap, 64).free(heap);
        thread::sleep(Duration::from_secs(2) / calls as u32);
    }
    thread::sleep(Duration::from_secs(if calls == 0 { 4 } else { 0 }));
    own_memory_mib("VmRSS")
}

pub(crate) fn written(heap: impl Heap, size: u32) -> Block {
    let mut block = Block::new(heap, size);
    block.write_pages(0);
    block
}

/// Resident MiB two seconds after 1 GiB of mixed blocks is freed, after a trim, and after a trim
/// with one 4 MiB block that was allocated in the middle of them.
fn release(heap: impl Heap) -> Vec<f64> {
    const MIXES: [(u32, u32); 4] = [SMALL, (KIB, 32 * KIB), (32 * KIB, MIB), (MIB, 16 * MIB)];
    let mut random = Random::new(0);
    let mut sizes = Vec::new();
    for mix in MIXES {
        let mut bytes = 0;
        while bytes < 256 * MIB {
            sizes.push(random.size(mix));
            bytes += sizes[sizes.len() - 1];
        }
    }
    random.shuffle(&mut sizes);
    let mut blocks: Vec<_> = sizes.iter().map(|&size| written(heap, size)).collect();
    let survivor = written(heap, 4 * MIB);
    blocks.extend(sizes.drain(..1000).map(|size| written(heap, size)));
    random.shuffle(&mut blocks);
    drop(sizes);
    blocks.into_iter().for_each(|block| block.free(heap));

    let mut light = Population::new(heap, 0, 64, SMALL);
    let started = Instant::now();
    for tick in 1..=200 {
        // 100 frees and allocations in each 10 ms.
        light.churn(heap, 50);
        thread::sleep((tick * Duration::from_millis(10)).saturating_sub(started.elapsed()));
    }
    let after_two_seconds = own_memory_mib("VmRSS");
    light.free(heap);
    heap.trim();
    let with_survivor = own_memory_mib("VmRSS");
    survivor.free(heap);
    heap.trim();
    vec![after_two_seconds, own_memory_mib("VmRSS"), with_survivor]
}

/// Nanoseconds per block to allocate 4 KiB to 1 MiB blocks from cold, writing only the first byte.
fn growth(heap: impl Heap) -> f64 {
    let steps = Random::new(0).steps(4096, 1, (4 * KIB, MIB));
    let mut blocks = Vec::with_capacity(steps.len());
    time_per(steps.len(), || blocks.extend(steps.iter().map(|step| Block::new(heap, step.size))))
}
