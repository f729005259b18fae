//! A whole program under a limit, on one node. The guests test spilling.

use std::collections::VecDeque;
use std::hint::black_box;
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use numapool::{
    Buffer, BufferPool, Cause, NumaAlloc, PressureLevel, ProcessState, Snapshot, Stats, workers,
};
use serde_json::Value;

use crate::child::alone_with;
use crate::support::{LIBRARY, NUMAPOOL, Running, Scratch, bounded, succeed, text, usable_node};

const MIB: usize = 1 << 20;

fn run(flags: &str) -> Command {
    let mut command = bounded(NUMAPOOL);
    command.env("NUMAPOOL_LIBRARY", &*LIBRARY).args(["run", "--node", &usable_node().to_string()]);
    command.args(flags.split(' ')).arg("--");
    command
}

#[test]
fn malloc_gives_null_near_the_limit_under_every_policy() {
    let scratch = Scratch::new();
    let program = scratch.compile("limits.c", "limits", &[]);
    for policy in ["preferred", "strict", "bind"] {
        let flags = format!("--limit 64M --when-full fail --policy {policy} --summary");
        let output = run(&flags).arg(&program).arg("null_comes_near_the_limit").output().unwrap();
        let summary = text(&output.stderr);
        assert!(output.status.success(), "{summary}");
        assert!(summary.contains("64 MiB held, limit 64 MiB; 15 requests refused"), "{summary}");
        let expected = format!("last refusal: cannot allocate 60 MiB on node {}", usable_node());
        assert!(summary.contains(&expected), "{summary}");
    }
}

#[test]
fn malloc_waits_for_another_threads_free() {
    let scratch = Scratch::new();
    let program = scratch.compile("limits.c", "limits", &[]);
    let mut command = run("--limit 64M --when-full wait:60s --summary");
    let output = command.arg(program).arg("a_waiter_is_served_when_another_thread_frees").output();
    let output = output.unwrap();
    assert!(output.status.success() && text(&output.stderr).contains(" waited"), "{output:?}");
}

#[test]
fn c_can_ask_why_and_raise_the_limit_and_new_throws() {
    let scratch = Scratch::new();
    let flags = "--limit 64M --when-full fail";
    succeed(
        run(flags).arg(scratch.compile("limits.c", "c", &[])).arg("asks_why_and_raises_the_limit"),
    );
    succeed(run(flags).arg(scratch.compile("bad_alloc.cpp", "cpp", &[])));
}

#[test]
fn the_whole_limit_can_be_used_after_a_realloc_or_a_fork_and_our_calls_work_at_it() {
    let scratch = Scratch::new();
    let program = scratch.compile("limits.c", "limits", &[]);
    for case in [
        "asks_and_pins_on_a_full_heap",
        "realloc_grows_into_a_freed_neighbour",
        "a_child_gets_what_was_being_given_back",
        "a_child_gets_what_other_threads_had_cached",
    ] {
        succeed(run("--limit 64M --when-full fail").arg(&program).arg(case));
    }
}

#[test]
fn stat_shows_the_last_refusal() {
    let scratch = Scratch::new();
    let mut command = Command::new(scratch.compile("limits.c", "limits", &[]));
    command.arg("is_refused_and_sleeps").env("LD_PRELOAD", scratch.library());
    command.env("NUMAPOOL_LIMIT", "64M").env("NUMAPOOL_WHEN_FULL", "fail");
    let mut full = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    full.0.stdout.take().unwrap().read_exact(&mut [0; 5]).unwrap();
    let stat = |more: &[&str]| {
        succeed(bounded(NUMAPOOL).args(["stat", &full.0.id().to_string()]).args(more))
    };
    assert!(stat(&[]).contains("Last refusal by global: cannot allocate 1 MiB"), "{}", stat(&[]));
    let json: Value = serde_json::from_str(&stat(&["--json"])).unwrap();
    let pool = json["pools"].as_array().unwrap().iter().find(|it| it["failures"] == 1).unwrap();
    assert_eq!(
        (&pool["limit_bytes"], &pool["last_refusal"]["cause"]),
        (&(64 * MIB).into(), &"limit".into())
    );
}

#[test]
fn bad_flags_are_refused_with_the_remedy() {
    for (flags, status, words) in [
        ("--limit 80", 2, "such as 4G or 80%"),
        ("--limit=", 2, "such as 4G or 80%"),
        ("--limit 999=4G", 1, "999"),
        ("--when-full wait:500", 2, "wait:500ms"),
        ("--policy lazy", 2, "preferred, strict or bind"),
        ("--when-full fail", 0, "needs --limit"),
    ] {
        let output = run(flags).arg("true").output().unwrap();
        assert!(
            output.status.code() == Some(status) && text(&output.stderr).contains(words),
            "{output:?}"
        );
    }
}

#[test]
fn a_word_for_off_names_no_log() {
    let scratch = Scratch::new();
    let empty = scratch.directory("empty");
    for word in ["off", "0", "false", "'No'", "on", "1"] {
        let output =
            scratch.preloaded("ls").current_dir(&empty).env("NUMAPOOL_LOG", word).output().unwrap();
        let complains = text(&output.stderr).contains("give a path, or off");
        assert_eq!(
            (text(&output.stdout).as_str(), complains),
            ("", ["on", "1"].contains(&word)),
            "{word}"
        );
    }
}

/// Runs `body` on `NumaAlloc`, pinned, with a limit of 64 MiB.
fn limited(when_full: &str, policy: &str, body: impl FnOnce()) {
    let variables =
        [("NUMAPOOL_LIMIT", "64M"), ("NUMAPOOL_WHEN_FULL", when_full), ("NUMAPOOL_POLICY", policy)];
    alone_with(
        // Printing a backtrace takes more memory than a callback has in reserve.
        |command| command.envs(variables).env("RUST_BACKTRACE", "0"),
        || {
            workers::pin_current(usable_node()).unwrap().keep();
            body();
            assert!(own_stats().held_peak_bytes() <= 64 * MIB);
        },
    );
}

fn own_stats() -> Stats {
    NumaAlloc::stats().into_iter().find(|stats| stats.node() == usable_node()).unwrap()
}

fn try_bytes(bytes: usize) -> Option<Vec<u8>> {
    let mut block = Vec::new();
    block.try_reserve_exact(bytes).ok().map(|()| black_box(block))
}

#[test]
fn try_reserve_fails_at_the_limit_and_says_why() {
    limited("fail", "preferred", || {
        let _held = try_bytes(40 * MIB).unwrap();
        assert!(NumaAlloc::last_refusal().is_none() && try_bytes(30 * MIB).is_none());
        let why = NumaAlloc::last_refusal().unwrap();
        assert_eq!((why.cause(), why.node()), (Cause::Limit, Some(usable_node())));
        assert_eq!((why.requested_bytes(), why.limit_bytes()), (30 * MIB, Some(64 * MIB)));

        let state = ProcessState::new().unwrap();
        let _pooled = Buffer::<u8>::zeroed(state.pool(usable_node()).unwrap(), 8 * MIB).unwrap();
        let total = Snapshot::current().node_total(usable_node()).unwrap();
        assert_eq!((total.live_bytes() / MIB, total.failures()), (48, 1));
    });
}

#[test]
fn a_pooled_buffer_can_be_dropped_on_a_full_heap() {
    limited("fail", "preferred", || {
        let state = ProcessState::new().unwrap();
        let buffers = BufferPool::new(state.pool(usable_node()).unwrap(), 4096);
        let buffer = buffers.get().unwrap();
        let mut held = Vec::with_capacity(100_000);
        for size in (4..=20).rev().map(|bits| 1 << bits) {
            held.extend(std::iter::from_fn(|| try_bytes(size)));
        }
        drop(buffer);
        drop(held);
        assert_eq!(buffers.idle(), 1);
    });
}

#[test]
fn what_only_the_callbacks_reserve_could_hold_fails_without_waiting() {
    limited("wait:60s", "preferred", || {
        NumaAlloc::on_pressure(|_| {});
        assert!(try_bytes(62 * MIB).is_none());
        assert_eq!(own_stats().waits(), 0);
    });
}

#[test]
fn rust_waits_for_another_threads_free() {
    limited("wait:60s", "strict", || {
        let held: Vec<_> = (0..48 << 10).map(|_| try_bytes(1024).unwrap()).collect();
        let waiter = thread::spawn(|| try_bytes(32 * MIB).is_some());
        while own_stats().waiters() == 0 {
            thread::sleep(Duration::from_millis(1));
        }
        drop(held);
        assert!(waiter.join().unwrap());
    });
}

#[test]
fn a_cache_of_plain_vecs_evicts_before_anyone_waits() {
    static CACHE: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());
    limited("wait:60s", "preferred", || {
        NumaAlloc::on_pressure(|event| {
            let Ok(mut cache) = CACHE.try_lock() else { return };
            let mut victims = Vec::new();
            let mut left = event.excess_bytes();
            while left > 0
                && let Some(entry) = cache.pop_front()
            {
                left = left.saturating_sub(entry.capacity());
                victims.push((format!("evicted on node {}", event.node()), entry));
            }
        });
        CACHE.lock().unwrap().reserve(100_000);
        for size in [2000, 100_000, 3 * MIB, 30 * MIB] {
            for _ in 0..200 * MIB / size {
                let entry = try_bytes(size).unwrap();
                CACHE.lock().unwrap().push_back(entry);
            }
        }
        assert_eq!((own_stats().waits(), own_stats().failures()), (0, 0));
    });
}

#[test]
fn a_callback_can_allocate_on_a_full_node_and_panic() {
    static SERVED: AtomicUsize = AtomicUsize::new(0);
    limited("fail", "strict", || {
        NumaAlloc::on_pressure(|event| {
            let blocks = [24, 5000, MIB].map(|size| black_box(vec![1u8; size]));
            SERVED.fetch_add(blocks.len(), SeqCst);
            assert_eq!(event.level(), PressureLevel::High, "this panic is caught");
        });
        let mut held = Vec::with_capacity(100_000);
        // Each refusal runs the callback, and what it leaves behind must not be eaten away.
        for size in [MIB, 64 << 10, 5000, 24].repeat(5) {
            let before = SERVED.load(SeqCst);
            held.extend(std::iter::from_fn(|| try_bytes(size)).take(held.capacity() - held.len()));
            assert!(SERVED.load(SeqCst) > before || held.len() == held.capacity());
        }
        drop(held);
        assert!(own_stats().held_peak_bytes() >= 59 * MIB);
    });
}
