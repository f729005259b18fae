//! Makes a profile from the raw samples, their symbols and the nodes of their pages.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use super::files::Files;
use super::model::{Binary, Located, Location, Profile, Sample, Tally};
use super::pages;
use super::stacks::Stacks;
use crate::trace::samples::{Estimate, Occasion, RawProfile, Site};
use crate::types::{ByteSize, NodeId};

/// The live blocks of one site whose pages are on one node.
#[derive(Clone, Copy, Default)]
struct Part {
    blocks: f64,
    bytes: f64,
}

impl Part {
    fn rounded(self) -> Tally {
        Tally { blocks: self.blocks.round() as i64, bytes: self.bytes.round() as i64 }
    }
}

fn tally(estimate: Estimate) -> Tally {
    Part { blocks: estimate.blocks, bytes: estimate.bytes as f64 }.rounded()
}

/// `running` is the process's id as this one sees it, unless the samples come from a dump.
pub(super) fn assemble(raw: &RawProfile, running: Option<u32>) -> Profile {
    // Before the symbols, which take long enough for the blocks to be freed.
    let (located, nodes) = running.map(|pid| pages::locate(pid, &raw.blocks)).unwrap_or_default();
    let mut stacks = Stacks::new(raw, &Files::new(running, raw.started));
    let mut samples = Vec::new();
    for (site, parts) in raw.sites.iter().zip(parts_by_site(raw, &nodes)) {
        samples.extend(samples_of(site, stacks.of(site), parts));
    }
    let Stacks { mut binaries, mut locations, .. } = stacks;
    put_program_first(&mut binaries, &mut locations);
    Profile {
        pid: running.unwrap_or(raw.pid),
        time_nanos: raw.taken.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64,
        interval: raw.interval,
        dropped_samples: raw.losses.dropped_samples,
        located,
        notes: notes(raw, located),
        binaries,
        locations,
        samples,
    }
}

/// pprof takes the first mapping for the program's.
fn put_program_first(binaries: &mut [Binary], locations: &mut [Location]) {
    let is_program = |it: &Binary| it.path.starts_with('/') && !it.file_name().contains(".so");
    let Some(program) = binaries.iter().position(is_program) else { return };
    binaries[..=program].rotate_right(1);
    for index in locations.iter_mut().flat_map(|it| &mut it.binary).filter(|it| **it <= program) {
        *index = (*index + 1) % (program + 1);
    }
}

fn parts_by_site(raw: &RawProfile, nodes: &[Option<u32>]) -> Vec<BTreeMap<u32, Part>> {
    let mut parts = vec![BTreeMap::<u32, Part>::new(); raw.sites.len()];
    let mut nodes = nodes.iter();
    for block in &raw.blocks {
        let probes = pages::probes(block, raw.blocks.len()).len();
        for &node in nodes.by_ref().take(probes).flatten() {
            let part = parts[block.site].entry(node).or_default();
            part.blocks += block.stands_for.blocks / probes as f64;
            part.bytes += block.stands_for.bytes as f64 / probes as f64;
        }
    }
    parts
}

/// One sample, and for unplaced memory one more for each node that the kernel has some of it on.
fn samples_of(site: &Site, stack: Vec<usize>, parts: BTreeMap<u32, Part>) -> Vec<Sample> {
    let wanted_node = site.node.filter(|_| site.is_node_named).unwrap_or(site.asker).get();
    let blank = Sample { stack, wanted_node, account: site.account.clone(), ..Sample::default() };
    let mut whole = Sample {
        node: site.node.map(NodeId::get),
        allocated: tally(site.total),
        live: tally(site.live),
        peak: tally(site.at_peak),
        ..blank.clone()
    };
    let mut samples = Vec::new();
    let mut unclaimed = whole.live;
    for (node, part) in parts {
        let part = take(&mut unclaimed, part.rounded());
        let remote = if node == wanted_node { Tally::default() } else { part };
        if site.node.is_some() {
            whole.remote += remote;
        } else {
            let (allocated, live) = (take(&mut whole.allocated, part), take(&mut whole.live, part));
            samples.push(Sample { node: Some(node), allocated, live, remote, ..blank.clone() });
        }
    }
    samples.push(whole);
    samples
}

/// No more than there is: parts are rounded, and the process ran on while it was read.
fn take(from: &mut Tally, wanted: Tally) -> Tally {
    let blocks = wanted.blocks.min(from.blocks).max(0);
    let bytes = wanted.bytes.min(from.bytes).max(0);
    *from += Tally { blocks: -blocks, bytes: -bytes };
    Tally { blocks, bytes }
}

fn notes(raw: &RawProfile, located: Located) -> Vec<String> {
    let losses = raw.losses;
    let notes = [
        (raw.occasion == Occasion::Refusal, "Taken when a request was refused.".to_owned()),
        (raw.occasion == Occasion::Exit, "Taken when the process exited.".to_owned()),
        (!raw.is_sampling, "Sampling has been stopped, so newer blocks are missing.".to_owned()),
        (
            losses.dropped_samples > 0,
            format!(
                "{} samples were dropped for lack of room, so {} of allocations are in no figure; \
                 use a longer interval.",
                losses.dropped_samples,
                ByteSize::new(losses.dropped_bytes as usize)
            ),
        ),
        (
            losses.samples_without_stack > 0,
            format!(
                "{} samples found no room for their stack and account, and are under (no stack).",
                losses.samples_without_stack
            ),
        ),
        (
            losses.merged_sites > 0,
            format!(
                "{} stacks with nothing live made room for others, so what they once allocated is \
                 counted without their account or stack.",
                losses.merged_sites
            ),
        ),
        (
            located == Located::ByMapping,
            "move_pages is denied here, so remote and unplaced bytes are estimated from each \
             mapping's totals; for exact pages, read the process from outside its container."
                .to_owned(),
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}
