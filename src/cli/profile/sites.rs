//! Sums a profile by call site: the innermost frame outside the allocator and the runtime.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::model::{Binary, Frame, Profile, Sample, Tally};
use super::runtime::is_runtime;
use super::view::View;

pub type Call<'a> = (&'a Frame, Option<&'a Binary>);

/// One function's memory on one node, or on all.
#[derive(Clone, Default)]
pub struct Share<'a> {
    pub live: Tally,
    pub remote: Tally,
    /// The nodes that its remote memory should be on.
    pub wanted_nodes: BTreeSet<u32>,
    /// The program's frames, from the site outwards, in the stack that counts most.
    pub calls: Vec<Call<'a>>,
    weight_of_calls: i64,
}

impl<'a> Share<'a> {
    fn add(&mut self, sample: &Sample, calls: &[Call<'a>], view: View) {
        self.live += sample.live;
        self.remote += sample.remote;
        self.wanted_nodes.extend((sample.remote.bytes > 0).then_some(sample.wanted_node));
        let weight = if view == View::Remote { sample.remote.bytes } else { sample.live.bytes };
        if self.calls.is_empty() || weight > self.weight_of_calls {
            (self.calls, self.weight_of_calls) = (calls.to_vec(), weight);
        }
    }

    /// The figure that this view is about.
    pub fn bytes(&self, view: View) -> i64 {
        if view == View::Remote { self.remote.bytes } else { self.live.bytes }
    }

    /// Sorts the largest first.
    pub fn rank(&self, view: View) -> impl Ord + use<> {
        Reverse((self.bytes(view), self.live.bytes))
    }
}

#[derive(Default)]
pub struct Site<'a> {
    pub whole: Share<'a>,
    pub by_node: BTreeMap<Option<u32>, Share<'a>>,
}

/// The largest first. In a difference, those that shrank come last.
pub fn of(profile: &Profile, view: View) -> Vec<Site<'_>> {
    let calls_at: Vec<Vec<_>> = (profile.locations.iter())
        .map(|location| {
            let binary = location.binary.map(|index| &profile.binaries[index]);
            location
                .frames
                .iter()
                .map(|frame| ((frame, binary), is_runtime(frame, binary)))
                .collect()
        })
        .collect();
    let mut sites = BTreeMap::<&str, Site>::new();
    for sample in profile.samples.iter().filter(|sample| sample.live.bytes != 0) {
        let all = || sample.stack.iter().flat_map(|&index| &calls_at[index]);
        let mut calls: Vec<_> =
            all().filter(|(_, is_runtime)| !is_runtime).map(|it| it.0).collect();
        // The runtime allocates for itself too, as when a thread starts.
        if calls.is_empty() {
            calls.extend(all().map(|it| it.0));
        }
        let site = sites.entry(&calls[0].0.name).or_default();
        site.whole.add(sample, &calls, view);
        site.by_node.entry(sample.node).or_default().add(sample, &calls, view);
    }
    let mut sites: Vec<_> = sites.into_values().collect();
    sites.sort_by_key(|site| site.whole.rank(view));
    sites
}
