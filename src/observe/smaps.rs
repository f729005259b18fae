//! Reads `/proc/PID/smaps`, for what `numa_maps` does not say: which mappings are numapool's, and
//! how much of each is shared with other processes.

use std::collections::BTreeMap;

use crate::types::KIB;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mapping {
    pub(super) resident: usize,
    /// Each page divided by the number of processes that have it: the kernel's PSS.
    pub(super) proportional: usize,
    pub(super) anonymous: usize,
    /// Whether it has the two marks that numapool leaves on all that it maps: no swap is reserved,
    /// and there is advice for or against huge pages. Stacks and glibc's arenas have only one.
    pub(super) is_marked: bool,
}

/// By the address at which each starts.
pub(super) fn parse(text: &str) -> BTreeMap<usize, Mapping> {
    let mut all: Vec<(usize, Mapping)> = Vec::new();
    for line in text.lines() {
        let (key, rest) = line.split_once(' ').unwrap_or_default();
        if let Some(Ok(start)) = key.split_once('-').map(|(it, _)| usize::from_str_radix(it, 16)) {
            all.push((start, Mapping::default()));
        }
        let Some((_, mapping)) = all.last_mut() else { continue };
        let bytes = || rest.trim_end_matches("kB").trim().parse().unwrap_or(0) * KIB;
        let has = |flag| rest.split(' ').any(|word| word == flag);
        match key {
            "Rss:" => mapping.resident = bytes(),
            "Pss:" => mapping.proportional = bytes(),
            "Anonymous:" => mapping.anonymous = bytes(),
            "VmFlags:" => mapping.is_marked = has("nr") && (has("nh") || has("hg")),
            _ => {}
        }
    }
    all.into_iter().collect()
}
