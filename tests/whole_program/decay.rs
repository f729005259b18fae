//! Idle memory goes back, with and without the background thread. The cases are in `c/decay.c`.

use std::thread;
use std::time::Duration;

use numapool::{PoolConfig, ProcessState};

use crate::child::alone;
use crate::support::{LIBRARY, NUMAPOOL, Scratch, bounded, succeed};

fn run(case: &str, flags: &[&str]) {
    let scratch = Scratch::new();
    let program = scratch.compile("decay.c", "decay", &[]);
    let mut command = bounded(NUMAPOOL);
    // Small pages take longest to give back.
    command.env("NUMAPOOL_LIBRARY", &*LIBRARY).env("NUMAPOOL_HUGE_PAGES", "off");
    succeed(command.arg("run").args(flags).arg("--").arg(program).arg(case));
}

macro_rules! cases {
    ($flags:expr; $($case:ident,)*) => {$(
        #[test]
        fn $case() {
            run(stringify!($case), $flags);
        }
    )*};
}

cases!(&[];
    a_hundred_calls_a_second_are_enough,
    no_call_gives_back_much,
);
cases!(&["--background"];
    memory_goes_back_while_the_program_sleeps,
    it_takes_no_signal_and_sleeps_until_there_is_work,
    a_forked_child_starts_its_own,
    a_child_needs_no_lock_of_the_loader,
    the_process_ends_with_the_programs_last_thread,
);

#[test]
fn a_registry_can_ask_for_the_background_thread() {
    alone(|| {
        let state = ProcessState::with_config(PoolConfig::new().background(true)).unwrap();
        let pool = state.local_pool().unwrap();
        thread::spawn(move || drop(numapool::Buffer::<u8>::zeroed(pool, 64 << 20).unwrap()))
            .join()
            .unwrap();
        assert!(pool.stats().held_peak_bytes() >= 64 << 20);
        let is_back = (0..6000).any(|_| {
            thread::sleep(Duration::from_millis(10));
            pool.stats().held_bytes() <= 4 << 20
        });
        assert!(is_back, "{:?}", pool.stats());
    });
}
