use numapool::{Cause, Error, ErrorKind};

use crate::support::{Block, KIB, MIB, fill, open, steady};

#[test]
fn an_error_has_the_pools_figures() {
    let (_state, pool) = open(steady().limit(8 * MIB));
    let _kept = Block::new(pool, 6 * MIB).unwrap();
    drop(Block::new(pool, 2 * MIB).unwrap());

    let error = Block::new(pool, 3 * MIB).unwrap_err();
    assert_eq!((error.cause(), error.node()), (Cause::Limit, Some(pool.node())));
    assert_eq!((error.requested_bytes(), error.limit_bytes()), (3 * MIB, Some(8 * MIB)));
    assert_eq!((error.live_bytes(), error.held_bytes()), (6 * MIB, 8 * MIB));
    assert_eq!(error.largest_free_bytes(), 2 * MIB);
    let message = error.to_string();
    let request = format!("3 MiB on node {}", pool.node());
    for words in [&request, "raise the limit", "limit 8 MiB, live 6 MiB, held 8 MiB", "block 2 MiB"]
    {
        assert!(message.contains(words), "{words:?} is not in: {message}");
    }

    let error = Error::from(error);
    assert_eq!((error.kind(), error.to_string()), (ErrorKind::Alloc, message));
    assert_eq!(error.alloc_error().unwrap().cause(), Cause::Limit);
}

#[test]
fn pinned_slabs_are_called_fragmentation() {
    let (_state, pool) = open(steady().limit(2 * MIB));
    let _pins: Vec<_> = fill(pool, 64).into_iter().step_by(16).collect();
    let error = Block::new(pool, 256 * KIB).unwrap_err();
    assert_eq!((error.cause(), error.live_bytes()), (Cause::Fragmentation, 128 * KIB));
    assert!(error.largest_free_bytes() < 256 * KIB);
}

#[test]
fn scattered_free_pages_are_no_reason_to_fail() {
    let (_state, pool) = open(steady().limit(8 * MIB));
    let _every_other: Vec<_> = fill(pool, 256 * KIB).into_iter().step_by(2).collect();
    Block::new(pool, 4 * MIB).unwrap();
}
