//! A limit stops one request, and never the process.

use std::panic::catch_unwind;
use std::sync::mpsc;

use numapool::{Cause, NumaAlloc};

use super::*;

#[test]
fn passing_the_limit_marks_the_account_and_calls_back_once() {
    let (send, calls) = mpsc::channel();
    let on_limit = move |error| {
        send.send((error, Account::current(), block(MIB))).unwrap();
        panic!("a callback may panic");
    };
    let query = Account::builder("query\n7").limit(100 * KIB).on_limit(on_limit).build().unwrap();
    let mut blocks = Vec::with_capacity(1000);
    query.run(|| blocks.extend((0..100).map(|_| block(KIB))));
    assert!(query.check().is_ok() && calls.try_recv().is_err());

    query.run(|| blocks.extend((0..200).map(|_| block(KIB))));
    let (error, inside, _) = calls.try_recv().unwrap();
    assert_eq!(
        (error.live_bytes(), error.limit_bytes(), inside),
        (101 * KIB, Some(100 * KIB), None)
    );
    assert_eq!(live(&query), 300 * KIB);
    drop(blocks);
    let message = query.check().unwrap_err().to_string();
    assert!(
        message.starts_with(r#"account "query\n7" passed its limit of 100 KiB, with "#),
        "{message}"
    );
    assert!(calls.try_recv().is_err());
}

#[test]
fn a_tenant_goes_on_once_its_greedy_request_has_gone() {
    let tenant = limited("tenant", MIB);
    let request = || Account::builder("request").parent(&tenant).build().unwrap();
    let (modest, greedy) = (request(), request());
    let (_kept, too_much) = (modest.run(|| block(KIB)), greedy.run(|| block(MIB)));
    assert_eq!([&modest, &greedy].map(|it| it.check().unwrap_err().name() == "tenant"), [true; 2]);
    drop(too_much);
    assert_eq!([&modest, &request(), &greedy].map(|it| it.check().is_ok()), [true, true, false]);
    tenant.stop();
    assert!(modest.check().unwrap_err().is_stopped());
}

#[test]
fn try_reserve_fails_where_that_is_asked_for() {
    alone(|| {
        let (sort, mut rows) = (limited("sort", MIB), Vec::<u8>::new());
        assert!(sort.run_refusing(|| rows.try_reserve_exact(MIB)).is_ok());
        for size in [MIB + 1, 1 << 50] {
            assert!(sort.run_refusing(|| rows.try_reserve_exact(size)).is_err());
        }
        assert!(sort.run_refusing(|| Vec::<u8>::new().try_reserve(1)).is_err());
        assert_eq!(NumaAlloc::last_refusal().unwrap().cause(), Cause::Account);
        assert_eq!((live(&sort), sort.check().is_ok()), (MIB, true));
        assert!(catch_unwind(|| sort.run_refusing(|| panic!("{}", black_box(7)))).is_err());
    });
}

#[cfg(feature = "allocator-api2")]
#[test]
fn a_collection_on_a_pool_marks_the_account_instead_of_aborting() {
    use numapool::allocator_api2::vec::Vec;
    let state = numapool::ProcessState::new().unwrap();
    let (query, mut rows) = (limited("query", MIB), Vec::new_in(state.local_pool().unwrap()));
    assert!(query.run_refusing(|| rows.try_reserve(2 * MIB)).is_err() && query.check().is_ok());
    query.run(|| (0..2 * MIB).for_each(|_| rows.push(1_u8)));
    assert_eq!((live(&query), query.check().is_err()), (2 * MIB, true));
}
