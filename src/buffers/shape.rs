//! Which bytes of a big buffer go to which node.

use std::ops::Range;

use crate::os::Extent;
use crate::sub_allocator::{HUGE_PAGE, Paging, Stripes};

/// With base pages, stripes narrow until each node has this many.
const LEAST_STRIPES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spread {
    /// Consecutive parts. With one node, a plain buffer.
    Parts,
    Stripes,
    /// The whole on each node, one after the other.
    Copies,
}

/// A buffer's geometry, for one kind of page.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) spread: Spread,
    /// One or more.
    pub(super) nodes: usize,
    pub(super) len: usize,
    pub(super) element: usize,
    pub(super) base_page: usize,
    pub(super) paging: Paging,
}

impl Shape {
    pub(super) fn bytes(&self) -> usize {
        self.len * self.element
    }

    /// Shares begin and end on multiples of this.
    fn page(&self) -> usize {
        if let Paging::Hugetlb(size) = self.paging { size } else { self.base_page }
    }

    /// The whole pages under the elements: the distance between copies.
    pub(super) fn span(&self) -> usize {
        self.bytes().next_multiple_of(self.page())
    }

    pub(super) fn stripe(&self) -> usize {
        match self.paging {
            Paging::Transparent(size) | Paging::Hugetlb(size) => size,
            Paging::Base => {
                let widest = (self.span() / self.nodes / LEAST_STRIPES).min(HUGE_PAGE);
                1 << widest.max(self.base_page).ilog2()
            }
        }
    }

    /// The fewest elements that fill whole pages.
    fn run(&self) -> usize {
        (self.page() >> self.element.trailing_zeros().min(self.page().ilog2())).max(1)
    }

    /// The elements of a part. Parts are as even as they can be while no page lies in two.
    pub(super) fn part(&self, index: usize) -> Range<usize> {
        let runs = self.len.div_ceil(self.run());
        let start = |index: usize| {
            let before = runs / self.nodes * index + index.min(runs % self.nodes);
            before.saturating_mul(self.run()).min(self.len)
        };
        start(index)..start(index + 1)
    }

    /// Whether huge pages leave each node at least one.
    pub(super) fn suits_its_pages(&self) -> bool {
        let (Paging::Transparent(size) | Paging::Hugetlb(size)) = self.paging else { return true };
        match self.spread {
            Spread::Parts if self.paging.is_hugetlb() => !self.part(self.nodes - 1).is_empty(),
            Spread::Parts | Spread::Stripes => self.span() / self.nodes >= size,
            Spread::Copies => self.span() >= size,
        }
    }

    /// The offsets of a node's pages, if it gets any.
    pub(super) fn share(&self, index: usize) -> Option<Stripes> {
        let hull = match self.spread {
            Spread::Parts => {
                let Range { start, end } = self.part(index);
                let offset = |at: usize| (at * self.element).next_multiple_of(self.page());
                Extent::between(offset(start), offset(end))
            }
            Spread::Stripes => Extent::between(index * self.stripe(), self.span()),
            Spread::Copies => Extent { start: index * self.span(), len: self.span() },
        };
        (hull.len > 0).then(|| match self.spread {
            Spread::Stripes => Stripes::new(hull, self.stripe(), self.nodes),
            Spread::Parts | Spread::Copies => Stripes::solid(hull),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    proptest! {
        #[test]
        fn shares_cover_the_mapping_once_and_each_part_lies_in_its_own(
            spread in select(&[Spread::Parts, Spread::Stripes, Spread::Copies][..]),
            nodes in 1..9usize,
            len in prop_oneof![0..3000usize, 0..3_000_000usize],
            element in select(&[0, 1, 3, 8, 12, 1001, 4096, 8192][..]),
            base_page in select(&[4096, 65536][..]),
            paging in select(
                &[Paging::Base, Paging::Transparent(HUGE_PAGE), Paging::Hugetlb(HUGE_PAGE)][..]
            ),
        ) {
            let shape = Shape { spread, nodes, len, element, base_page, paging };
            let shares = (0..nodes).filter_map(|index| shape.share(index));
            let mut stripes: Vec<_> = shares.flat_map(Stripes::iter).collect();
            stripes.sort_by_key(|stripe| stripe.start);
            let mut end = 0;
            for stripe in stripes {
                prop_assert!(stripe.start == end && stripe.len.is_multiple_of(shape.page()));
                end = stripe.end();
            }
            prop_assert_eq!(end, shape.span() * if spread == Spread::Copies { nodes } else { 1 });

            prop_assert_eq!((shape.part(0).start, shape.part(nodes - 1).end), (0, len));
            for (index, part) in (0..nodes).map(|index| (index, shape.part(index))) {
                prop_assert!(part.len() <= len / nodes + 2 * shape.run());
                if spread == Spread::Parts && part.len() * element > 0 {
                    let hull = shape.share(index).unwrap().hull();
                    prop_assert!(hull.start == part.start * element);
                    prop_assert!(hull.end() >= part.end * element);
                }
            }
        }
    }
}
