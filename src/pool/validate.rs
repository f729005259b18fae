//! Checks of a pool's structure, for tests and fuzzing. Each panics at the first flaw.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use super::Pool;
use super::central::List;
use super::page_heap::PageHeap;
use super::pagemap::{self, Tag, record};
use super::size_class::{Class, PAGE};
use super::span::{Edges, Span, SpanList, State};
use crate::os::{Extent, Lock};

/// What a walk over all of a pool's address space found.
#[derive(Debug, Default)]
pub(crate) struct Census {
    pub(crate) reserved: usize,
    /// In blocks that callers or thread caches have.
    pub(crate) granted: usize,
    taken: usize,
    free: BTreeSet<usize>,
    partial_slabs: BTreeSet<usize>,
}

impl Pool {
    /// Checks the free spans and the partial slabs. Other threads may be using the pool.
    pub(crate) fn validate(&self) {
        for (shard, class, slabs) in self.slab_lists() {
            self.check_partial_slabs(shard, class, &slabs.lock().partial);
        }
        check_free_spans(&self.heap.lock());
    }

    /// Checks every page of those `reservations` that are this pool's. Decay may be running, but
    /// no other call to the pool.
    pub(crate) fn validate_at_rest(&self, reservations: &[Extent]) -> Census {
        let _decay_held_off = self.caches.lock();
        let slabs: Vec<_> =
            self.slab_lists().map(|(shard, class, list)| (shard, class, list.lock())).collect();
        let heap = (0..10_000)
            .find_map(|_| {
                let heap = Some(self.heap.lock()).filter(|_| self.budget.transits() == 0);
                if heap.is_none() {
                    std::thread::sleep(std::time::Duration::from_millis(1));
                }
                heap
            })
            .expect("memory stays in transit");

        let mut census = Census::default();
        for &reservation in reservations {
            if pagemap::owner(reservation.start).is_some_and(|pool| pool.key == self.key) {
                self.walk(reservation, &mut census);
            }
        }
        assert_eq!(census.free, check_free_spans(&heap), "free spans against their indexes");
        let listed = slabs.iter().flat_map(|(shard, class, list)| {
            self.check_partial_slabs(*shard, *class, &list.partial)
        });
        assert_eq!(census.partial_slabs, listed.collect(), "partial slabs against their lists");
        let held = self.budget.meter().held();
        assert_eq!(held, heap.dirty.bytes() + census.taken, "held against dirty and taken");
        census
    }

    fn walk(&self, reservation: Extent, census: &mut Census) {
        census.reserved += reservation.len;
        let first = Span::at(reservation.start);
        let (mut span, mut is_in_region) = (first, false);
        loop {
            check_boundaries(&span);
            assert!(span.end() <= reservation.end(), "{span:x?} leaves {reservation:x?}");
            let is_last = span.end() == reservation.end();
            assert_eq!(edges(&span, Edges::RESERVATION), (span == first, is_last), "{span:x?}");

            let (opens, closes) = edges(&span, Edges::REGION);
            assert!(!(opens && is_in_region), "{span:x?} opens a region inside another");
            let needs_region = span.state != State::Retained && self.source.is_visited();
            assert_eq!(opens || is_in_region, needs_region, "{span:x?} and its region");
            assert!(needs_region || !closes, "{span:x?} closes no region");
            is_in_region = needs_region && !closes;

            if span.state == State::Taken {
                self.count_taken(&span, census);
            } else {
                census.free.insert(span.start);
            }
            if is_last {
                return assert!(!is_in_region, "a region outlasts {reservation:x?}");
            }
            span = Span::at(span.end());
        }
    }

    fn count_taken(&self, span: &Span, census: &mut Census) {
        census.taken += span.len;
        let tag = Tag::of(span.start).unwatched();
        if let Some(class) = tag.small_class_in(self.key) {
            let free_blocks = self.check_slab(class, span.start);
            census.granted += (class.slab_shape().blocks - free_blocks) * class.size();
            if free_blocks > 0 {
                census.partial_slabs.insert(span.start);
            }
        } else {
            assert_eq!(tag, Tag::new(self.key, Class::medium(span.len)), "{span:x?} is no block");
            check_untagged(Extent::between(span.start + PAGE, span.end()));
            census.granted += span.len;
        }
    }

    fn slab_lists(&self) -> impl Iterator<Item = (usize, Class, &Lock<List>)> {
        self.shards.iter().enumerate().flat_map(|(index, shard)| {
            Class::all().zip(&shard.lists).map(move |(class, it)| (index, class, &it.list))
        })
    }

    fn check_partial_slabs(&self, shard: usize, class: Class, list: &SpanList) -> BTreeSet<usize> {
        let mut slabs = BTreeSet::new();
        for slab in list.iter() {
            assert!(slabs.insert(slab), "the list of {class:?} loops at {slab:#x}");
            assert_eq!(record(slab).stamp.load(Relaxed) as usize, shard, "the shard of {slab:#x}");
            assert_ne!(self.check_slab(class, slab), 0, "the full slab {slab:#x} is listed");
        }
        let counted = self.central(shard, class).partial_slabs.load(Relaxed);
        assert_eq!(counted as usize, slabs.len(), "the count of {class:?} in shard {shard}");
        slabs
    }

    /// Returns the number of free blocks.
    fn check_slab(&self, class: Class, slab: usize) -> usize {
        let shape = class.slab_shape();
        assert_eq!(Span::len_at(slab), shape.bytes, "the length of slab {slab:#x}");
        for (index, page) in (slab..slab + shape.bytes).step_by(PAGE).enumerate() {
            assert_eq!(
                Tag::of(page).unwatched(),
                Tag::new(self.key, Some(class)),
                "the tag of {page:#x}"
            );
            assert_eq!(usize::from(record(page).pages_into_slab.load(Relaxed)), index);
        }
        let mut free_blocks = 0;
        for (index, word) in pagemap::free_map(slab).iter().enumerate() {
            let (word, blocks) = (word.load(Relaxed), shape.blocks.saturating_sub(index * 64));
            assert_eq!(word.unbounded_shr(blocks as u32), 0, "bits past the end of {slab:#x}");
            free_blocks += word.count_ones() as usize;
        }
        assert_eq!(record(slab).count.load(Relaxed) as usize, free_blocks, "slab {slab:#x}");
        assert!(free_blocks < shape.blocks, "the empty slab {slab:#x} was kept");
        free_blocks
    }
}

/// Whether the span starts, and whether it ends, a reservation or a region.
fn edges(span: &Span, kind: Edges) -> (bool, bool) {
    let is_edge = |address| {
        let touched = span.part(address, address).edges;
        touched.without(kind) != touched
    };
    (is_edge(span.start), is_edge(span.end()))
}

fn check_boundaries(span: &Span) {
    assert!(span.len > 0, "{span:x?} is empty");
    let last = Span::at(span.end() - PAGE);
    assert_eq!((last.len, last.state), (span.len, span.state), "the last page of {span:x?}");
}

fn check_untagged(pages: Extent) {
    for page in (pages.start..pages.end()).step_by(PAGE) {
        assert_eq!(Tag::of(page), Tag::NONE, "{page:#x} has a stale tag");
        assert!(!record(page).handed_out.load(Relaxed), "{page:#x} passes for a live block");
    }
}

/// Returns where they start.
fn check_free_spans(heap: &PageHeap) -> BTreeSet<usize> {
    let mut starts = BTreeSet::new();
    for (index, state) in [(&heap.dirty, State::Dirty), (&heap.retained, State::Retained)] {
        let mut bytes = 0;
        for span in index.largest_first(0) {
            assert!(starts.insert(span.start), "{span:x?} is listed twice");
            assert_eq!(span.state, state, "{span:x?} is in the wrong index");
            check_boundaries(&span);
            assert_eq!(span.left(state).or(span.right(state)), None, "not merged with {span:x?}");
            assert!(span.nonzero <= span.len, "{span:x?} is non-zero past its end");
            if state == State::Dirty {
                check_untagged(span.extent());
            } else {
                assert!((span.start | span.len).is_multiple_of(heap.granule), "{span:x?}");
            }
            bytes += span.len;
        }
        assert_eq!(index.bytes(), bytes, "the total of the {state:?} index");
        index.validate_lists();
    }
    starts
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::testing::rig::{self, Rig, Stamped};

    #[test]
    fn planted_damage_is_found() {
        let rig = Rig::new(rig::machine(4096, &[0]), rig::config());
        let blocks = [16, 100 << 10].map(|size| Stamped::new(rig.pool(0), size).unwrap());
        let [slab, large] = [0, 1].map(|index| blocks[index].address());
        let pool = pagemap::owner(slab).unwrap();
        let free = Span::at(large).right(State::Dirty).unwrap();
        let (span, budget) = (Span::at(large), pool.source.budget());
        let stray_tag = |is_on| if is_on { Tag::of(large) } else { Tag::NONE };
        let damages: [&dyn Fn(bool); 6] = [
            &|_| _ = pagemap::free_map(slab)[0].fetch_xor(2, Relaxed),
            &|is_on| stray_tag(is_on).put_on(large + PAGE),
            &|is_on| stray_tag(is_on).put_on(free.start),
            &|is_on| Span { state: if is_on { State::Dirty } else { span.state }, ..span }.store(),
            &|is_on| Span { len: free.len - usize::from(is_on) * PAGE, ..free }.store(),
            &|is_on| if is_on { budget.charge(PAGE).unwrap() } else { budget.credit(PAGE) },
        ];
        let validate = || pool.validate_at_rest(&rig.kernel.reservations());
        for (index, damage) in damages.iter().enumerate() {
            damage(true);
            assert!(catch_unwind(AssertUnwindSafe(validate)).is_err(), "damage {index}");
            damage(false);
            validate();
        }
    }
}
