//! Accounts with plain `Vec` and `Box`, and from C. `src/testing/faults/accounts.rs` has the model.

mod following;
mod limits;

use std::hint::black_box;
use std::thread;

use numapool::{Account, ErrorKind, MemoryLog};
use serde_json::Value;

use crate::child::alone;
use crate::support::{NUMAPOOL, Scratch, bounded, succeed};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn account(name: &str) -> Account {
    Account::new(name).unwrap()
}

fn limited(name: &str, limit: usize) -> Account {
    Account::builder(name).limit(limit).build().unwrap()
}

fn block(bytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(bytes))
}

fn live(account: &Account) -> usize {
    account.stats().live_bytes()
}

#[test]
fn a_free_is_credited_to_whoever_was_charged() {
    let (first, second) = (account("first"), account("second"));
    for size in [16, KIB, 32 * KIB, 64 * KIB, 4 * MIB] {
        let (own, nobodys) = (first.run(|| [block(size), vec![0; size]]), block(size));
        assert_eq!([live(&first), live(&second)], [2 * size, 0]);
        thread::scope(|scope| _ = scope.spawn(|| second.run(|| drop((own, nobodys)))));
        assert_eq!([live(&first), live(&second)], [0, 0]);
        assert_eq!(first.stats().peak_bytes(), 2 * size);
    }
    assert_eq!((first.stats().allocations(), second.stats().allocations()), (10, 0));
}

#[test]
fn a_realloc_stays_with_the_blocks_account() {
    let (first, second) = (account("first"), account("second"));
    let (mut own, mut nobodys) = (first.run(|| block(16)), block(16));
    for (step, size) in [64, KIB, 32 * KIB, MIB, 8 * MIB, 64 * KIB, 128].into_iter().enumerate() {
        let mut resize = || {
            for vector in [&mut own, &mut nobodys] {
                vector.reserve_exact(size);
                vector.shrink_to(size);
            }
        };
        match step % 3 {
            0 => first.run(resize),
            1 => second.run(resize),
            _ => resize(),
        }
        assert_eq!([live(&first), live(&second)], [size, 0]);
    }
}

#[test]
fn guards_nest_and_work_can_step_outside() {
    let (outer, inner) = (account("outer"), account("inner"));
    let _blocks = outer.run(|| {
        let nested = inner.run(|| (block(64), Account::outside(|| block(128))));
        assert_eq!(Account::current().as_ref(), Some(&outer));
        (nested, block(256))
    });
    assert_eq!(([live(&outer), live(&inner)], Account::current()), ([256, 64], None));
}

#[test]
fn guards_may_be_dropped_in_any_order() {
    let accounts = [account("a"), account("b"), account("c")];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut guards = accounts.each_ref().map(|account| Some(account.enter()));
        for index in order {
            guards[index] = None;
            let newest = guards.iter().rposition(Option::is_some).map(|index| &accounts[index]);
            assert_eq!(Account::current().as_ref(), newest);
        }
    }
    let escaped = limited("full", 0).run_refusing(|| accounts[0].enter());
    assert_eq!(Account::current(), None);
    accounts[1].run(|| (drop(escaped), block(MIB)));
    assert_eq!((Account::current(), accounts[1].stats().peak_bytes()), (None, MIB));
}

#[test]
fn an_account_outlives_its_handles_and_its_thread() {
    let tenant = account("tenant");
    let request = Account::builder("request").parent(&tenant).build().unwrap();
    let work = move || {
        std::mem::forget(request.enter());
        block(KIB)
    };
    let mut left = thread::spawn(work).join().unwrap();
    // Would take the request's record, if that were free.
    let others = [account("later"), account("later")];
    left.reserve_exact(MIB);
    assert_eq!(live(&tenant), MIB);
    drop(left);
    assert_eq!([live(&tenant), live(&others[0]), live(&others[1])], [0; 3]);
}

#[test]
fn a_long_name_is_cut_between_characters() {
    assert_eq!(account(&format!("a{}", "é".repeat(100))).name(), format!("a{}", "é".repeat(47)));
}

#[test]
fn records_are_used_again_and_past_the_most_new_fails() {
    alone(|| {
        // More than can exist at once, with each of the orders in which their parts can go.
        let tenant = account("tenant");
        for turn in 0..Account::MOST + 1000 {
            let request = Account::builder("request").parent(&tenant).build().unwrap();
            let left = request.run(|| block(16));
            if turn % 2 == 0 { drop((request, left)) } else { drop((left, request)) }
        }
        drop(tenant);
        let mut all: Vec<_> = std::iter::from_fn(|| Account::new("many").ok()).collect();
        assert_eq!(all.len(), Account::MOST);
        assert_eq!(Account::new("more").unwrap_err().kind(), ErrorKind::TooManyAccounts);
        let blocks: Vec<_> = all.iter().step_by(10).map(|it| it.run(|| block(32))).collect();
        assert!(all.iter().step_by(10).all(|it| live(it) == 32));
        all.swap_remove(0);
        assert!(Account::new("its block keeps it").is_err());
        drop(blocks);
        account("room again");
    });
}

#[test]
fn accounts_nest_only_so_deep() {
    let child = |parent: &Account| Account::builder("child").parent(parent).build().ok();
    assert_eq!(std::iter::successors(Some(account("root")), child).take(100).count(), 32);
}

#[test]
fn the_log_and_its_report_name_the_account() {
    const NAME: &str = "\"q\" <b>\n\x1b[2Jé";
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        let log = MemoryLog::start(&path).unwrap();
        let _kept = account(NAME).run(|| (drop(block(3 * MIB)), block(2 * MIB)));
        drop(log);
        let report =
            |flags: &[&str]| succeed(bounded(NUMAPOOL).arg("report").arg(&path).args(flags));
        let accounts = &serde_json::from_str::<Value>(&report(&["--json"])).unwrap()["accounts"];
        let expected =
            serde_json::json!([{ "name": NAME, "peak_bytes": 3 * MIB, "live_bytes": 2 * MIB }]);
        assert_eq!(*accounts, expected);
        assert!(report(&[]).contains("<b>") && !report(&[]).contains('\x1b'));
    });
}

#[test]
fn c_has_accounts() {
    let scratch = Scratch::new();
    let program = scratch.compile("accounts.c", "accounts", &[scratch.library().to_str().unwrap()]);
    for case in ["counts", "refuses", "stale_handles_are_harmless", "forks", "races"] {
        succeed(scratch.preloaded(&program).arg(case));
    }
}
