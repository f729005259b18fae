//! numapool as the global allocator. With `in-account` first, every thread is inside one account.

use std::hint::black_box;
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Instant;

use numapool::{Account, NumaAlloc};
use numapool_benches::{heap::Global, probes, worker};

#[global_allocator]
static ALLOCATOR: NumaAlloc = NumaAlloc::new();

fn account() -> Account {
    Account::new("request 1234567").expect("there is room for an account")
}

/// Prints the MiB that ten million accounts in turn leave behind, and the nanoseconds of a small block's
/// life, of an account's, and of an account's with a small block in it.
fn account_lives() {
    const TURNS: u32 = 10_000_000;
    let time = |turn: &dyn Fn()| {
        let started = Instant::now();
        (0..TURNS).for_each(|_| turn());
        started.elapsed().as_nanos() as f64 / f64::from(TURNS)
    };
    let block = || drop(black_box(Box::new([0_u8; 64])));
    account().run(block);
    let before = probes::own_memory_mib("VmRSS");
    let times = [time(&block), time(&|| account().run(|| ())), time(&|| account().run(block))];
    let growth = probes::own_memory_mib("VmRSS") - before;
    println!("{growth:.3} {:.3} {:.3} {:.3}", times[0], times[1], times[2]);
}

fn main() -> ExitCode {
    static ACCOUNT: LazyLock<Account> = LazyLock::new(account);
    let mut arguments = worker::arguments();
    match arguments.first().map(String::as_str) {
        Some("account-lives") => {
            account_lives();
            return ExitCode::SUCCESS;
        }
        Some("in-account") => {
            arguments.remove(0);
            worker::begin_each_thread_with(|| std::mem::forget(ACCOUNT.enter()));
        }
        _ => {}
    }
    worker::main(Global(|| _ = NumaAlloc::trim()), &arguments)
}
