//! What the memory log costs a thread that allocates, and how fast `numapool report` reads it.
//!
//! `cargo run --release -p numapool-benches --bin log`; it needs 1.6 GB in the temporary folder.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use numapool::{MemoryLog, NumaAlloc, Step};

#[global_allocator]
static ALLOCATOR: NumaAlloc = NumaAlloc::new();

/// Few enough for the ring to hold those of two threads.
const BURST_EVENTS: usize = 40_000;
const BURSTS: usize = 41;
const STREAM_EVENTS: usize = 10_000_000;
const LIVE_BLOCKS: usize = 10_000;

/// Nanoseconds for each event: on the thread's CPU clock, and on the wall, which adds any waiting.
type Cost = [f64; 2];

#[allow(unsafe_code)]
fn cpu_time() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel writes one timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

fn show(case: &str, [cpu, wall]: Cost) {
    println!("  {case:<28}{cpu:7.1} on the CPU {wall:7.1} on the wall");
}

/// Replaces blocks of 16 to 512 bytes in turn.
fn churn(blocks: &mut [Vec<u8>], events: usize) -> Cost {
    let _guard = Step::begin("churn").enter("replace");
    let (cpu_before, started) = (cpu_time(), Instant::now());
    for turn in 0..events / 2 {
        blocks[turn % LIVE_BLOCKS] = black_box(Vec::with_capacity(16 + turn * 7919 % 497));
    }
    [cpu_time() - cpu_before, started.elapsed()].map(|it| it.as_nanos() as f64 / events as f64)
}

fn live_blocks() -> Vec<Vec<u8>> {
    (0..LIVE_BLOCKS).map(|_| Vec::with_capacity(64)).collect()
}

/// The median burst, with pauses in which the writer catches up.
fn bursts(threads: usize) -> Cost {
    let together = std::sync::Barrier::new(threads);
    let one_thread = || {
        let mut blocks = live_blocks();
        let burst = |_| {
            thread::sleep(Duration::from_millis(30));
            together.wait();
            churn(&mut blocks, BURST_EVENTS)
        };
        (0..BURSTS).map(burst).collect::<Vec<_>>()
    };
    let mut samples: Vec<Cost> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(one_thread)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("no panic")).collect()
    });
    [0, 1].map(|clock| {
        samples.sort_by(|a, b| a[clock].total_cmp(&b[clock]));
        samples[samples.len() / 2][clock]
    })
}

/// Returns the time taken, and the most memory that was seen resident.
fn report(numapool: &Path, log: &Path) -> Result<(Duration, String), Box<dyn Error>> {
    let started = Instant::now();
    let mut child = Command::new(numapool).arg("report").arg(log).stdout(Stdio::null()).spawn()?;
    let mut resident = String::new();
    loop {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
            resident = peak.trim().to_owned();
        }
        match child.try_wait()? {
            Some(status) if status.success() => return Ok((started.elapsed(), resident)),
            Some(status) => return Err(format!("numapool report ended with {status}").into()),
            None => thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn measure(numapool: &Path, path: &Path) -> Result<(), Box<dyn Error>> {
    println!("Nanoseconds for an allocation or a free, the call itself included");
    show("log off", bursts(1));
    let log = MemoryLog::start(path)?;
    show("log on, bursts", bursts(1));
    show("log on, bursts on 2 threads", bursts(2));
    let mut dropped = log.finish()?;

    let log = MemoryLog::start(path)?;
    show("log on, without a pause", churn(&mut live_blocks(), STREAM_EVENTS));
    dropped += log.finish()?;
    println!("Events dropped: {dropped}");

    let megabytes = fs::metadata(path)?.len() / 1_000_000;
    let (time, resident) = report(numapool, path)?;
    println!("Report on {STREAM_EVENTS} events ({megabytes} MB): {time:.1?}, {resident} resident");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--locked", "--release", "--package", "numapool", "--bin", "numapool"]);
    if !build.current_dir(env!("CARGO_MANIFEST_DIR")).status()?.success() {
        return Err("numapool did not build".into());
    }
    let path = env::temp_dir().join(format!("numapool-bench-{}.jsonl", process::id()));
    let outcome = measure(&env::current_exe()?.with_file_name("numapool"), &path);
    let _ = fs::remove_file(path);
    outcome
}
