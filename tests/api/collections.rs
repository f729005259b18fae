//! `Vec`, `Box` and hashbrown's maps on a node.

use std::alloc::Layout;

use hashbrown::HashMap;
use numapool::Scope;
use numapool::allocator_api2::alloc::Allocator;
use numapool::allocator_api2::boxed::Box;
use numapool::allocator_api2::vec::Vec;

use crate::support::{MIB, open, steady};

#[test]
fn a_vec_grows_and_shrinks() {
    let (_state, pool) = open(steady());
    let mut numbers = Vec::new_in(pool);
    (0..500_000u64).for_each(|number| numbers.push(number));
    assert!(numbers.iter().copied().eq(0..500_000) && pool.stats().live_bytes() >= 4_000_000);
    numbers.truncate(4);
    let boxed = numbers.into_boxed_slice();
    assert_eq!((&*boxed, pool.stats().live_bytes()), (&[0, 1, 2, 3][..], 32));
    drop(boxed);
    assert_eq!(pool.stats().live_bytes(), 0);
}

#[test]
fn a_box_holds_sized_and_empty_values() {
    let (_state, pool) = open(steady());
    let (array, _unit) = (Box::new_in([7u8; 64], pool), Box::new_in((), pool));
    assert_eq!((*array, pool.stats().live_bytes()), ([7; 64], 64));
}

#[test]
fn a_map_in_a_scope_is_counted_exactly() {
    let (_state, pool) = open(steady());
    let scope = Scope::new(pool);
    let mut squares = HashMap::new_in(scope.clone());
    (0..20_000u64).for_each(|number| _ = squares.insert(number, number * number));
    squares.retain(|number, _| number % 100 == 0);
    squares.shrink_to_fit();
    assert_eq!((squares.len(), squares[&300]), (200, 90_000));
    assert_eq!(scope.stats().requested().live_bytes(), squares.allocation_size());
    assert_eq!(scope.stats().granted().live_bytes(), pool.stats().live_bytes());
    drop(squares);
    assert_eq!((scope.stats().requested().live_bytes(), pool.stats().live_bytes()), (0, 0));
}

#[test]
fn a_refused_reservation_leaves_the_collection_whole() {
    let (_state, pool) = open(steady().limit(MIB));
    let mut bytes = Vec::new_in(pool);
    bytes.extend_from_slice(b"kept");
    bytes.try_reserve(MIB).unwrap_err();
    assert_eq!(*bytes, *b"kept");
    HashMap::<u64, u64, _, _>::new_in(pool).try_reserve(MIB).unwrap_err();
}

#[test]
#[allow(unsafe_code)]
fn zeroed_growth_clears_what_the_block_held_before() {
    let (_state, pool) = open(steady());
    for (from, to) in [(70, 110), (70, 5000), (MIB + 1, 2 * MIB)] {
        let [old, new] = [from, to].map(|size| Layout::array::<u8>(size).unwrap());
        let block = pool.allocate(new).unwrap().cast::<u8>();
        // SAFETY: each call has the live block and its latest layout, and stays within that.
        unsafe {
            block.write_bytes(1, to);
            let shrunk = pool.shrink(block, new, old).unwrap();
            let grown = pool.grow_zeroed(shrunk.cast(), old, new).unwrap();
            let (kept, added) = grown.as_ref().split_at(from);
            assert!(kept.iter().all(|&byte| byte == 1) && added == vec![0; to - from]);
            pool.deallocate(grown.cast(), new);
        }
    }
}
