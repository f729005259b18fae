//! Bit masks in the kernel's layout, as large as any kernel's.

use crate::types::{CpuSet, NodeId, NodeSet};

/// The largest `1 << NODES_SHIFT` on any architecture.
pub(crate) const MAX_NODES: usize = 1024;
/// The largest `NR_CPUS` on any architecture. `cpu_set_t` holds only 1,024.
pub(crate) const MAX_CPUS: usize = 8192;

pub(crate) type NodeMask = Mask<{ MAX_NODES / 64 }>;
pub(crate) type CpuMask = Mask<{ MAX_CPUS / 64 }>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mask<const WORDS: usize>(pub(super) [u64; WORDS]);

impl<const WORDS: usize> Mask<WORDS> {
    pub(crate) const EMPTY: Self = Self([0; WORDS]);

    /// Ids that no kernel can have are left out.
    pub(crate) fn insert(&mut self, id: u32) {
        if let Some(word) = self.0.get_mut(id as usize / 64) {
            *word |= 1 << (id % 64);
        }
    }

    pub(crate) fn remove(&mut self, id: u32) {
        if let Some(word) = self.0.get_mut(id as usize / 64) {
            *word &= !(1 << (id % 64));
        }
    }

    pub(crate) fn contains(&self, id: u32) -> bool {
        self.0.get(id as usize / 64).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub(crate) fn intersect(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= other);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().zip((0..).step_by(64)).flat_map(|(&word, base)| {
            let mut rest = word;
            std::iter::from_fn(move || {
                let bit = (rest != 0).then(|| rest.trailing_zeros())?;
                rest &= rest - 1;
                Some(base + bit)
            })
        })
    }
}

impl<const WORDS: usize> FromIterator<u32> for Mask<WORDS> {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> Self {
        let mut mask = Self::EMPTY;
        ids.into_iter().for_each(|id| mask.insert(id));
        mask
    }
}

impl From<&NodeMask> for NodeSet {
    fn from(mask: &NodeMask) -> Self {
        mask.iter().map(NodeId::new).collect()
    }
}

impl From<&CpuMask> for CpuSet {
    fn from(mask: &CpuMask) -> Self {
        mask.iter().collect()
    }
}
