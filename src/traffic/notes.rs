//! Reasons not to take the figures at face value.

use std::collections::BTreeMap;
use std::fmt;

use super::figure::NOISY_SPREAD_PERCENT;
use super::plan::Plan;
use super::{MatrixCell, Measurement, Metric};
use crate::observe::ProcessLimit;
use crate::types::{ByteSize, Error, NodeId, NodeSet};

/// A buffer under this many times the cache is in good part served from it.
const LEAST_CACHE_MULTIPLE: usize = 4;
const LEAST_CPU_SHARE: f64 = 0.9;

/// A caveat on a [`Report`](super::Report). It prints as a sentence for people.
#[derive(Clone, Debug)]
pub struct Note {
    name: &'static str,
    message: String,
}

impl Note {
    /// A fixed word for programs to match on: `emulated`, `misplaced`, `shrunk`, `cache`, `busy`,
    /// `noisy`, `skipped`, `one-cpu` or `time`, or the name of a [`ProcessLimit`] that bears on the
    /// figures. More may come.
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub(super) fn skipped(refused: &BTreeMap<NodeId, Error>) -> Option<Self> {
        let (_, first) = refused.first_key_value()?;
        let nodes = refused.keys().copied().collect();
        on_nodes("skipped", nodes, |nodes| format!("no buffer could be put on {nodes}: {first}"))
    }

    pub(super) fn limit(limit: &ProcessLimit) -> Option<Self> {
        let message = format!("{}; {}", limit.effect(), limit.remedy());
        matches!(limit.name(), "mbind" | "move-pages" | "huge-pages")
            .then_some(Self { name: limit.name(), message })
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.message)
    }
}

fn on_nodes(name: &'static str, nodes: NodeSet, say: impl Fn(&str) -> String) -> Option<Note> {
    let noun = if nodes.len() == 1 { "node" } else { "nodes" };
    (!nodes.is_empty()).then(|| Note { name, message: say(&format!("{noun} {nodes}")) })
}

pub(super) fn about(
    cells: &[&MatrixCell],
    plan: &Plan,
    cache_of: impl Fn(NodeId) -> Option<usize>,
) -> Vec<Note> {
    let nodes_where = |is_so: &dyn Fn(&MatrixCell) -> bool| {
        cells.iter().filter(|cell| is_so(cell)).map(|cell| cell.memory_node).collect()
    };
    let misplaced = nodes_where(&|cell| cell.percent_on_node.is_some_and(|it| it < 100.0));
    let misplaced = on_nodes("misplaced", misplaced, |nodes| {
        format!("pages meant for {nodes} were elsewhere, so those figures mix nodes")
    });
    let shrunk = nodes_where(&|cell| (1..plan.bytes).contains(&cell.buffer_bytes));
    let shrunk = on_nodes("shrunk", shrunk, |nodes| {
        format!("there was too little room for {} on {nodes}", ByteSize::new(plan.bytes))
    });
    if plan.is_emulated {
        let message = "QEMU emulates this machine: placement is real, but the timings mean nothing";
        let emulated = Note { name: "emulated", message: message.to_owned() };
        return [Some(emulated), misplaced, shrunk, noisy(cells)].into_iter().flatten().collect();
    }
    let cached = nodes_where(&|cell| {
        let enough = cache_of(cell.cpu_node).unwrap_or(0).saturating_mul(LEAST_CACHE_MULTIPLE);
        (1..enough).contains(&cell.buffer_bytes)
    });
    let cached = on_nodes("cache", cached, |nodes| {
        format!(
            "the buffer on {nodes} is under {LEAST_CACHE_MULTIPLE} times the last-level cache, \
             which makes memory look faster than it is"
        )
    });
    [misplaced, shrunk, cached, busy(cells), noisy(cells)].into_iter().flatten().collect()
}

/// What was asked for and cannot be had.
pub(super) fn about_plan(plan: &Plan) -> impl Iterator<Item = Note> {
    let need_two = [Measurement::Loaded, Metric::Bounce.into(), Metric::ForeignFree.into()];
    let is_missed = need_two.into_iter().any(|it| plan.wants(it));
    let alone = plan.crews.iter().filter(|crew| is_missed && crew.others.is_empty());
    let alone = on_nodes("one-cpu", alone.map(|crew| crew.node).collect(), |nodes| {
        format!(
            "only one CPU may be used on {nodes}; loaded latency, and bounces and foreign frees \
             within a node, need two"
        )
    });
    let total = plan.schedules().total;
    let late = plan.chosen_time.filter(|&time| total > time.mul_f64(1.01)).map(|_| {
        let message = format!(
            "even the shortest samples took {:.2} s; choose fewer nodes or measurements",
            total.as_secs_f64()
        );
        Note { name: "time", message }
    });
    alone.into_iter().chain(late)
}

/// A steady rival for the CPUs lowers every sample alike, so the spread would not show it.
fn busy(cells: &[&MatrixCell]) -> Option<Note> {
    let shares = cells.iter().flat_map(|cell| cell.every_figure()).map(|figure| figure.cpu_share);
    let least = shares.reduce(f64::min).filter(|&least| least < LEAST_CPU_SHARE)?;
    let message = format!(
        "threads had their CPUs for as little as {:.0}% of the time; stop other work, or lift the \
         CPU quota",
        100.0 * least
    );
    Some(Note { name: "busy", message })
}

fn noisy(cells: &[&MatrixCell]) -> Option<Note> {
    let figures = || cells.iter().flat_map(|cell| cell.every_figure());
    let (noisy, all) = (figures().filter(|it| it.is_noisy()).count(), figures().count());
    let message = format!(
        "samples spread by over {NOISY_SPREAD_PERCENT}%, or a thread stalled, in {noisy} of {all} \
         figures; run for longer, or on a quiet machine"
    );
    (noisy > 0).then_some(Note { name: "noisy", message })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::Topology;
    use crate::traffic::sampler::Samples;
    use crate::traffic::{Bench, Figure};
    use crate::types::MIB;

    fn cell(mebibytes: usize, percent: f64, rates: [f64; 3], cpu_share: f64) -> MatrixCell {
        let figure = Figure::gigabytes_per_second(&Samples {
            rates: rates.into(),
            cpu_share,
            stalled: false,
        });
        MatrixCell {
            buffer_bytes: mebibytes * MIB,
            percent_on_node: Some(percent),
            figures: vec![(Metric::Read, figure)],
            ..MatrixCell::new(NodeId::new(0), NodeId::new(1), 1)
        }
    }

    /// For a plan of 256 MiB, and a cache of 32 MiB.
    fn names(cell: MatrixCell, is_emulated: bool) -> Vec<&'static str> {
        let mut plan =
            Plan::new(&Bench::new().size(256 * MIB), &Topology::detect().unwrap()).unwrap();
        plan.is_emulated = is_emulated;
        let notes = about(&[&cell], &plan, |_| Some(32 * MIB));
        notes.iter().map(Note::name).collect()
    }

    #[test]
    fn each_flaw_has_its_note_and_a_clean_run_has_none() {
        let (steady, wild) = ([9.9, 10.0, 10.1], [8.0, 10.0, 12.0]);
        assert_eq!(names(cell(256, 100.0, steady, 1.0), false), [""; 0]);
        assert_eq!(names(cell(0, 100.0, steady, 1.0), false), [""; 0]);
        assert_eq!(names(cell(256, 99.9, steady, 1.0), false), ["misplaced"]);
        assert_eq!(names(cell(128, 100.0, steady, 1.0), false), ["shrunk"]);
        assert_eq!(names(cell(127, 100.0, steady, 1.0), false), ["shrunk", "cache"]);
        assert_eq!(names(cell(256, 100.0, steady, 0.5), false), ["busy"]);
        assert_eq!(names(cell(256, 100.0, wild, 1.0), false), ["noisy"]);
        assert_eq!(
            names(cell(8, 50.0, wild, 0.5), true),
            ["emulated", "misplaced", "shrunk", "noisy"]
        );
    }
}
