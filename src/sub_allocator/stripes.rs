//! One node's share of a mapping.

use crate::os::Extent;

/// Equal ranges at equal distances, of which the last may be cut short. Never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stripes {
    /// From the start of the first to a point at or past the end of the last.
    hull: Extent,
    width: usize,
    /// One stripe in this many is ours.
    period: usize,
}

impl Stripes {
    pub(crate) fn new(hull: Extent, width: usize, period: usize) -> Self {
        if period == 1 { Self::solid(hull) } else { Self { hull, width, period } }
    }

    pub(crate) fn solid(extent: Extent) -> Self {
        Self { hull: extent, width: extent.len, period: 1 }
    }

    pub(crate) fn shifted(self, by: usize) -> Self {
        Self { hull: Extent { start: self.hull.start + by, ..self.hull }, ..self }
    }

    pub(crate) fn hull(self) -> Extent {
        self.hull
    }

    pub(crate) fn period(self) -> usize {
        self.period
    }

    pub(crate) fn bytes(self) -> usize {
        let step = self.width * self.period;
        self.hull.len / step * self.width + (self.hull.len % step).min(self.width)
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Extent> {
        self.within(self.hull)
    }

    /// The parts of the stripes that lie in `window`, which must lie in the hull.
    pub(super) fn within(self, window: Extent) -> impl Iterator<Item = Extent> {
        let step = self.width * self.period;
        let first = window.start - (window.start - self.hull.start) % step;
        let clip = move |start: usize| {
            Extent::between(start.max(window.start), (start + self.width).min(window.end()))
        };
        (first..window.end()).step_by(step).map(clip).filter(|part| part.len > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_of_any_size_cover_each_byte_of_the_stripes_once() {
        for (len, width, period) in (1..30).flat_map(|len| [(len, 4, 3), (len, 1, 2), (len, 4, 1)])
        {
            let stripes = Stripes::new(Extent { start: 0, len }, width, period).shifted(100);
            let expected: Vec<_> = (0..len).filter(|at| at / width % period == 0).collect();
            assert_eq!(stripes.bytes(), expected.len());
            for window in 1..15 {
                let parts = stripes.hull().pieces(window).flat_map(|it| stripes.within(it));
                let found = parts.flat_map(|part| part.start - 100..part.end() - 100);
                assert_eq!(found.collect::<Vec<_>>(), expected);
            }
        }
    }
}
