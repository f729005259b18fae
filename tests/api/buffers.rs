//! Owned typed buffers.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use numapool::{Buffer, Cause};

use crate::support::{MIB, open, steady};

#[test]
fn each_constructor_gives_its_elements() {
    let (_state, pool) = open(steady());
    assert_eq!(*Buffer::filled(pool, 3, u64::MAX).unwrap(), [u64::MAX; 3]);
    assert_eq!(*Buffer::<u64>::zeroed(pool, 3).unwrap(), [0; 3]);
    assert_eq!(*Buffer::from_fn(pool, 3, |index| 2 * index).unwrap(), [0, 2, 4]);
    let mut words = Buffer::from_slice(pool, &["b".to_owned(), "a".to_owned()]).unwrap();
    words.sort();
    assert_eq!((format!("{words:?}"), *words.allocator()), (r#"["a", "b"]"#.to_owned(), pool));
    drop(words);
    assert_eq!(pool.stats().live_bytes(), 0);
}

#[test]
fn empty_buffers_and_zero_sized_elements_take_no_memory() {
    let (_state, pool) = open(steady());
    assert!(Buffer::<u64>::from_fn(pool, 0, |_| unreachable!()).unwrap().is_empty());
    assert_eq!(Buffer::<()>::zeroed(pool, usize::MAX).unwrap().len(), usize::MAX);
    let aligned = Buffer::filled(pool, 5, [0u128; 0]).unwrap();
    assert!(aligned.len() == 5 && aligned.as_ptr().is_aligned());
    assert_eq!((pool.stats().allocations(), pool.stats().held_bytes()), (0, 0));
}

#[test]
fn alignment_follows_the_type_or_the_request() {
    #[repr(align(16384))]
    struct Wide(usize);

    let (_state, pool) = open(steady());
    let wide = [1, 2, 3].map(|len| Buffer::from_fn(pool, len, Wide).unwrap());
    assert!(wide.iter().all(|wide| wide.as_ptr().is_aligned()) && wide[2][2].0 == 2);
    for (asked, expected) in [(0, 8), (1, 8), (100, 128), (2 * MIB, 2 * MIB)] {
        for buffer in [0, 1, 1].map(|len| Buffer::<u64>::zeroed_aligned(pool, len, asked).unwrap())
        {
            assert!(buffer.as_ptr().addr().is_multiple_of(expected), "asked for {asked}");
        }
    }
}

#[test]
fn every_element_is_dropped_once() {
    let (_state, pool) = open(steady().limit(MIB));
    let counted = Rc::new(());
    let buffer = Buffer::filled(pool, 100, Rc::clone(&counted)).unwrap();
    assert_eq!(Rc::strong_count(&counted), 101);
    drop(buffer);
    let refused = Buffer::filled(pool, MIB, Rc::clone(&counted)).unwrap_err();
    assert_eq!((refused.cause(), Rc::strong_count(&counted)), (Cause::TooLarge, 1));
}

#[test]
fn a_panicking_constructor_leaks_nothing() {
    let (_state, pool) = open(steady());
    let counted = Rc::new(());
    for last in [0, 7, 9] {
        let element = |index| match index == last {
            true => resume_unwind(Box::new(())),
            false => Rc::clone(&counted),
        };
        catch_unwind(AssertUnwindSafe(|| Buffer::from_fn(pool, 10, element))).unwrap_err();
        assert_eq!((Rc::strong_count(&counted), pool.stats().live_bytes()), (1, 0));
    }
}

#[test]
fn a_panicking_destructor_leaks_nothing() {
    struct Element {
        panics: bool,
        _counted: Rc<()>,
    }

    impl Drop for Element {
        fn drop(&mut self) {
            if self.panics {
                resume_unwind(Box::new(()));
            }
        }
    }

    let (_state, pool) = open(steady());
    let counted = Rc::new(());
    let element = |index| Element { panics: index == 3, _counted: Rc::clone(&counted) };
    let buffer = Buffer::from_fn(pool, 10, element).unwrap();
    catch_unwind(AssertUnwindSafe(|| drop(buffer))).unwrap_err();
    assert_eq!((Rc::strong_count(&counted), pool.stats().live_bytes()), (1, 0));
}
