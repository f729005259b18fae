//! Limits that differ from node to node.

use super::least_limit;
use crate::os::MAX_NODES;
use crate::types::{Amount, NodeId};

/// Fixed, so that the list fits in a `const` and needs no allocation.
const MOST_ENTRIES: usize = 32;

#[derive(Clone, Copy, Debug)]
struct Entry {
    first: u32,
    last: u32,
    limit: Option<Amount>,
}

/// Exceptions to the general limit, each for a range of nodes. A later one overrides an earlier.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeLimits([Option<Entry>; MOST_ENTRIES]);

impl NodeLimits {
    pub(crate) const NONE: Self = Self([None; _]);

    /// Returns `false` if the list is full.
    pub(crate) const fn add(&mut self, first: u32, last: u32, limit: Option<Amount>) -> bool {
        let mut index = 0;
        while index < MOST_ENTRIES && self.0[index].is_some() {
            index += 1;
        }
        if index < MOST_ENTRIES {
            self.0[index] = Some(Entry { first, last, limit });
        }
        index < MOST_ENTRIES
    }

    pub(super) fn of(&self, node: NodeId, general: Option<Amount>) -> Option<Amount> {
        let covers = |entry: &&Entry| (entry.first..=entry.last).contains(&node.get());
        self.0.iter().flatten().rfind(covers).map_or(general, |entry| entry.limit)
    }

    /// The ranges of nodes that are named.
    pub(crate) fn ranges(&self) -> impl Iterator<Item = std::ops::RangeInclusive<u32>> {
        self.0.iter().flatten().map(|entry| entry.first..=entry.last)
    }

    /// Applies `4G`, `80%`, `0=4G,1=2G` or `4G,2-3=none`. A general limit replaces all that the
    /// program asked for. Changes nothing if any part is wrong.
    pub(super) fn parse(&mut self, text: &str, general: &mut Option<Amount>) -> Option<()> {
        let parts = || text.split([',', ';']).map(str::trim).filter(|part| !part.is_empty());
        let mut bare = parts().filter(|part| !part.contains(['=', ':']));
        // Zero for all nodes could mean "no limit" or "no memory", so it is not guessed at.
        let is_usable = |limit: &Option<Amount>| limit.is_none_or(|it| it.of(usize::MAX) > 0);
        let (new_general, mut new) = match (bare.next(), bare.next()) {
            (None, _) => (*general, *self),
            (Some(only), None) => (parse_limit(only).filter(is_usable)?, Self::NONE),
            _ => return None,
        };
        for (nodes, limit) in parts().filter_map(|part| part.split_once(['=', ':'])) {
            let (first, last) = nodes.split_once('-').unwrap_or((nodes, nodes));
            let id = |id: &str| id.trim().parse().ok().filter(|&id| id < MAX_NODES as u32);
            let (first, last) = (id(first)?, id(last)?);
            (first <= last && new.add(first, last, parse_limit(limit)?)).then_some(())?;
        }
        (*general, *self) = (new_general, new);
        Some(())
    }
}

/// The inner `None` is for no limit.
fn parse_limit(text: &str) -> Option<Option<Amount>> {
    if ["none", "off", "unlimited"].iter().any(|word| text.trim().eq_ignore_ascii_case(word)) {
        return Some(None);
    }
    match Amount::parse(text)? {
        // Most likely a unit or a percent sign was left out.
        Amount::Bytes(bytes @ 1..) if bytes < least_limit() => None,
        limit => Some(Some(limit)),
    }
}
