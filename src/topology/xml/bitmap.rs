//! hwloc's notation for sets: 32-bit words in hex, the highest first, where zero may be left out.

use std::collections::BTreeSet;

use crate::os::MAX_CPUS;

pub(super) type Bitmap = BTreeSet<u32>;

/// `None` if the text is malformed or has more bits than any kernel has CPUs.
pub(super) fn parse(text: &str) -> Option<Bitmap> {
    let mut bits = Bitmap::new();
    for (word, base) in text.rsplit(',').map(str::trim).zip((0u32..).step_by(32)) {
        if base as usize >= MAX_CPUS {
            return None;
        }
        if !word.is_empty() {
            let word = u32::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok()?;
            bits.extend((0..32).filter(|bit| word >> bit & 1 == 1).map(|bit| base + bit));
        }
    }
    Some(bits)
}

pub(super) fn format(bits: &Bitmap) -> String {
    let mut words = vec![0u32; bits.last().map_or(1, |&last| last as usize / 32 + 1)];
    for &bit in bits {
        words[bit as usize / 32] |= 1 << (bit % 32);
    }
    words.iter().rev().map(|word| format!("{word:#x}")).collect::<Vec<_>>().join(",")
}
