//! Short-lived threads that allocate, resize, trim and free one another's blocks under a tight
//! limit, with the validators on. `scripts/sanitize` runs this for longer.

use std::alloc::Layout;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use super::*;
use crate::types::Allocator;

const THREADS: u64 = 4;
const LEAST_ROUNDS: u64 = 12;

type Exchange = Mutex<Vec<Stamped>>;

fn work(rig: &Rig, exchange: &Exchange, seed: u64) {
    let brief = WhenFull::Wait(Duration::from_micros(200));
    let when_full = [WhenFull::Fail, WhenFull::Spill, brief][(seed % 3) as usize];
    let pools = [0, 1].map(|node| rig.pool(node).when_full(when_full));
    let mut workload = Workload::default();
    for (index, step) in random_steps(seed).take(600).enumerate() {
        if let Err(error) = workload.apply(pools[index / 50 % 2], step) {
            assert!(error.cause().is_shortage(), "{error}");
        }
        // Rare, because each lock that the threads share could hide a race in the allocator.
        match index % 200 {
            70 => std::mem::swap(&mut workload.blocks, &mut exchange.lock()),
            130 => rig.validate(),
            // Enough of one size to pass whole slabs between threads.
            190 => {
                let size = 16 << (seed % 8);
                workload.blocks.extend((0..300).map_while(|_| Stamped::new(pools[0], size).ok()));
            }
            _ => {}
        }
    }
}

fn stress(policy: Policy, visited: bool) {
    let seconds = std::env::var("NUMAPOOL_STRESS_SECONDS").map_or(0, |text| text.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);
    let config = config().policy(policy).limit(16 * MIB).release_idle_after(Duration::ZERO);
    let mut rig = Rig::new(machine(4 * KIB, &[0, 1]), config);
    if visited {
        rig.add_audited_visitor();
    }
    rig.state.on_pressure(|_| {});
    let shared = Arc::new((rig, Exchange::default()));
    let (rig, exchange) = &*shared;
    for round in (0..).take_while(|&round| round < LEAST_ROUNDS || Instant::now() < end) {
        // This thread lives on, so others find its cache both busy and idle.
        work(rig, exchange, !round);
        let spawn = |seed| {
            let shared = Arc::clone(&shared);
            thread::spawn(move || work(&shared.0, &shared.1, seed))
        };
        let threads: Vec<_> = (round * THREADS..(round + 1) * THREADS).map(spawn).collect();
        if round % 2 == 0 {
            work(rig, exchange, round << 32);
        }
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        rig.audit(exchange.lock().iter());
    }
    exchange.lock().clear();
    // Another test's decay may be giving some of it back just now.
    eventually("all is given back", || {
        rig.state.trim();
        rig.kernel.reserved_bytes() == 0
    });
    Arc::into_inner(shared).unwrap().0.finish();
}

#[test]
fn strict_pools_stay_sound_under_stress() {
    stress(Policy::Strict, false);
}

#[test]
fn lazy_pools_stay_sound_under_stress() {
    stress(Policy::Preferred, false);
}

#[test]
fn visited_pools_stay_sound_under_stress() {
    stress(Policy::Strict, true);
}

/// What a block handed to two threads at once would look like.
#[test]
#[ignore = "a deliberate race, with which scripts/sanitize proves that it can see one"]
fn planted_fault_for_thread_sanitizer() {
    let rig = one_node(config());
    let block = rig.pool(0).allocate(Layout::new::<u64>()).unwrap();
    let address = block.as_ptr().expose_provenance();
    // SAFETY: none; the sanitizer ends the process here.
    let write = move || unsafe { std::ptr::with_exposed_provenance_mut::<u64>(address).write(1) };
    let other = thread::spawn(write);
    // Sleeping orders nothing, and the sanitizer can miss two writes at the very same moment.
    thread::sleep(Duration::from_millis(200));
    write();
    other.join().unwrap();
}

#[test]
#[ignore = "a deliberate overflow, with which scripts/sanitize proves that it can see one"]
fn planted_fault_for_address_sanitizer() {
    let bytes = std::hint::black_box(vec![0u8; 8]);
    // SAFETY: none; the sanitizer ends the process here.
    unsafe { bytes.as_ptr().add(8).read_volatile() };
}
