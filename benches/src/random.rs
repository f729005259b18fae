//! Seeded random choices, drawn before the clock starts.

pub(crate) struct Random(u64);

/// Which live block to replace, and with what size.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub(crate) slot: u32,
    pub(crate) size: u32,
}

impl Random {
    pub(crate) fn new(seed: usize) -> Self {
        Self(seed as u64)
    }

    /// SplitMix64.
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    /// Log-uniform: every doubling is as likely as any other.
    pub(crate) fn size(&mut self, (least, most): (u32, u32)) -> u32 {
        let fraction = (self.next() >> 11) as f64 / (1u64 << 53) as f64;
        (f64::from(least) * (f64::from(most) / f64::from(least)).powf(fraction)) as u32
    }

    pub(crate) fn even_size(&mut self, (least, most): (u32, u32)) -> u32 {
        least + self.below((most - least) as usize) as u32
    }

    pub(crate) fn steps(&mut self, count: usize, slots: usize, sizes: (u32, u32)) -> Vec<Step> {
        (0..count)
            .map(|_| Step { slot: self.below(slots) as u32, size: self.size(sizes) })
            .collect()
    }

    pub(crate) fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).rev().for_each(|index| items.swap(index, self.below(index + 1)));
    }
}
