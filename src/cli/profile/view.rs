//! What the flags choose from a profile. Each step leaves a profile whose `live` is what to show.

use std::collections::HashMap;

use numapool::{NodeId, NodeSet};

use super::model::{Profile, Sample, Tally};
use crate::present;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Live,
    Peak,
    Growth,
    Remote,
}

impl View {
    /// In JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Peak => "peak",
            Self::Growth => "growth",
            Self::Remote => "remote",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Live => "Live memory",
            Self::Peak => "Peak memory",
            Self::Growth => "Growth",
            Self::Remote => "Remote memory",
        }
    }
}

/// The value of `--node`.
#[derive(Clone)]
pub enum Nodes {
    These(Box<NodeSet>),
    Unplaced,
}

pub fn keep_nodes(profile: &mut Profile, nodes: &Nodes) {
    profile.samples.retain(|sample| match (nodes, sample.node) {
        (Nodes::These(nodes), Some(node)) => nodes.contains(NodeId::new(node)),
        (Nodes::Unplaced, None) => true,
        _ => false,
    });
    profile.notes.push(match nodes {
        Nodes::These(nodes) => format!("Only {}.", present::nodes(nodes)),
        Nodes::Unplaced => "Only unplaced memory.".to_owned(),
    });
}

pub fn keep_account(profile: &mut Profile, account: &str) {
    profile.samples.retain(|sample| sample.account == account);
    profile.notes.push(format!("Only the account {account:?}."));
}

/// Shows `figure` in place of the live bytes.
pub fn show(profile: &mut Profile, figure: impl Fn(&Sample) -> Tally) {
    for sample in &mut profile.samples {
        sample.live = figure(sample);
    }
}

/// Stacks are matched by their functions' names, so the two may be from different runs.
pub fn subtract(profile: &mut Profile, earlier: Profile) {
    let (binaries, locations) = (profile.binaries.len(), profile.locations.len());
    profile.binaries.extend(earlier.binaries);
    profile.locations.extend(earlier.locations.into_iter().map(|mut location| {
        location.binary = location.binary.map(|index| index + binaries);
        location
    }));
    let negated = earlier.samples.into_iter().map(|sample| Sample {
        stack: sample.stack.iter().map(|index| index + locations).collect(),
        allocated: negative(sample.allocated),
        live: negative(sample.live),
        remote: negative(sample.remote),
        peak: Tally::default(),
        ..sample
    });

    let mut places = HashMap::new();
    let mut merged: Vec<Sample> = Vec::new();
    for sample in std::mem::take(&mut profile.samples).into_iter().chain(negated) {
        let frames = sample.stack.iter().flat_map(|&index| &profile.locations[index].frames);
        let names: Vec<_> = frames.map(|frame| &frame.name).collect();
        let key = (names, sample.node, sample.account.clone());
        let place = *places.entry(key).or_insert(merged.len());
        let Some(sum) = merged.get_mut(place) else {
            merged.push(sample);
            continue;
        };
        sum.allocated += sample.allocated;
        sum.live += sample.live;
        sum.peak += sample.peak;
        sum.remote += sample.remote;
    }
    profile.samples = merged;
}

fn negative(tally: Tally) -> Tally {
    Tally { blocks: tally.blocks.saturating_neg(), bytes: tally.bytes.saturating_neg() }
}
