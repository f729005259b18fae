//! The hooks that see regions.

use std::alloc::{GlobalAlloc, Layout};
use std::error::Error;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use numapool::{Cause, ErrorKind, NumaAlloc, ProcessState};

use crate::support::{Block, KIB, MIB, PATIENT, RegionBook, assert_error, blocks, open, steady};

#[derive(Default)]
struct Trio {
    calls: Mutex<Vec<String>>,
    last_refuses: AtomicBool,
}

impl Trio {
    fn attach(state: &ProcessState) -> Arc<Self> {
        let trio = Arc::new(Self::default());
        for name in ['a', 'b', 'c'] {
            let (coming, going) = (Arc::clone(&trio), Arc::clone(&trio));
            let on_alloc = move |_| {
                coming.calls.lock().unwrap().push(format!("+{name}"));
                let refuses = name == 'c' && coming.last_refuses.load(Relaxed);
                if refuses { Err(io::Error::other("the card is full")) } else { Ok(()) }
            };
            let on_free = move |_| going.calls.lock().unwrap().push(format!("-{name}"));
            state.add_visitor(on_alloc, on_free).unwrap();
        }
        trio
    }

    fn take_calls(&self) -> String {
        std::mem::take(&mut *self.calls.lock().unwrap()).join(" ")
    }
}

#[test]
fn visitors_run_in_order_and_leave_in_reverse() {
    let (state, pool) = open(steady());
    let trio = Trio::attach(&state);
    drop(blocks(pool, 100, 64));
    assert_eq!(trio.take_calls(), "+a +b +c");
    pool.trim();
    assert_eq!(trio.take_calls(), "-c -b -a");
}

#[test]
fn a_refusal_undoes_the_earlier_visitors_and_fails_at_once() {
    let (state, pool) = open(steady().when_full(PATIENT));
    let trio = Trio::attach(&state);
    trio.last_refuses.store(true, Relaxed);
    let error = Block::new(pool, 64).unwrap_err();
    assert_eq!(trio.take_calls(), "+a +b +c -b -a");
    assert_eq!(error.cause(), Cause::Visitor);
    assert_eq!(error.source().unwrap().to_string(), "the card is full");
    let stats = pool.stats();
    assert_eq!((stats.held_peak_bytes(), stats.waits(), stats.failures()), (0, 0, 1));

    trio.last_refuses.store(false, Relaxed);
    Block::new(pool, 64).unwrap();
}

#[test]
fn every_block_lies_in_one_region_which_stays_while_it_lives() {
    let (state, pool) = open(steady());
    let book = RegionBook::attach(&state);
    let made = [64, 20 * KIB, 700 * KIB, 3 * MIB].map(|size| blocks(pool, 6, size));
    let mut kept: Vec<_> = made.into_iter().flatten().step_by(2).collect();
    kept.iter_mut().for_each(|block| block.resize(2 * block.granted()).unwrap());
    pool.trim();
    let regions = book.regions();
    assert!(regions.iter().all(|region| region.node() == pool.node()));
    for block in &kept {
        let homes = regions.iter().filter(|region| {
            let offset = block.as_ptr().addr().checked_sub(region.as_ptr().addr());
            offset.is_some_and(|offset| offset + block.granted() <= region.bytes())
        });
        assert_eq!(homes.count(), 1);
    }
}

#[test]
fn a_visitor_is_too_late_only_after_the_first_allocation() {
    let (state, pool) = open(steady());
    let offer = || state.add_visitor(|_| Ok(()), |_| {});
    assert_eq!((state.trim(), pool.stats().held_bytes()), (0, 0));
    drop(Block::new(pool, 0).unwrap());
    offer().unwrap();

    drop(Block::new(pool, 1).unwrap());
    assert_error(offer(), ErrorKind::TooLate, "after the first allocation");
    state.trim();
    assert_error(offer(), ErrorKind::TooLate, "after the first allocation");
}

#[test]
fn the_global_allocator_serves_visitors_however_deeply_they_nest() {
    let chain: Vec<_> = (0..7).map(|_| open(steady())).collect();
    let served = Arc::new(Mutex::new(Vec::new()));
    for (index, (state, _)) in chain.iter().enumerate() {
        let (next, served) = (chain.get(index + 1).map(|&(_, pool)| pool), Arc::clone(&served));
        let on_alloc = move |_| {
            let layout = Layout::new::<[u8; 2 * MIB]>();
            // SAFETY: the size is not zero.
            let block = unsafe { NumaAlloc::new().alloc(layout) };
            served.lock().unwrap().push(!block.is_null());
            if !block.is_null() {
                // SAFETY: allocated just above, with this layout.
                unsafe { NumaAlloc::new().dealloc(block, layout) };
            }
            drop(next.map(|pool| blocks(pool, 1, 64)));
            Ok(())
        };
        state.add_visitor(on_alloc, |_| {}).unwrap();
    }
    drop(blocks(chain[0].1, 1, 64));
    assert_eq!(*served.lock().unwrap(), [true; 7]);
}
