//! Takes the measurements of a plan, in an order that fills each buffer once.

mod bandwidth;
mod pairs;
mod together;

use std::collections::BTreeMap;

use super::effort::Schedules;
use super::kernels::{Block, Kernels};
use super::notes::{self, Note};
use super::plan::Plan;
use super::{Figure, MatrixCell, Measurement, Metric, Progress, Report};
use crate::buffers::Buffer;
use crate::observe::ProcessLimit;
use crate::registry::ProcessState;
use crate::types::{Error, ErrorKind, NodeId};

type Buffers = BTreeMap<NodeId, Buffer<Block>>;

struct Run<'a> {
    state: &'a ProcessState,
    plan: &'a Plan,
    kernels: Kernels,
    schedules: Schedules,
    step: &'a mut dyn FnMut(Measurement, NodeId),
    cells: BTreeMap<(NodeId, NodeId), MatrixCell>,
    together: Vec<MatrixCell>,
    totals: Vec<(Metric, Figure)>,
    /// Why each skipped node had no memory to give.
    refused: BTreeMap<NodeId, Error>,
}

pub(super) fn all(
    state: &ProcessState,
    plan: &Plan,
    progress: &mut dyn FnMut(Progress),
) -> Result<Report, Error> {
    let (steps, mut done) = (plan.steps(), 0);
    let mut run = Run {
        state,
        plan,
        kernels: checked_kernels()?,
        schedules: plan.schedules(),
        step: &mut |measurement, memory_node| {
            progress(Progress { done, total: steps.long + steps.brief, memory_node, measurement });
            done += 1;
        },
        cells: BTreeMap::new(),
        together: Vec::new(),
        totals: Vec::new(),
        refused: BTreeMap::new(),
    };
    // These come first, because a buffer may leave no room for them.
    for node in plan.memory_nodes.iter() {
        let outcome = run.small_metrics(node);
        run.unless_refused(node, outcome)?;
        state.trim();
    }
    let mut kept = if plan.wants(Measurement::Together) { run.together()? } else { Buffers::new() };
    // A node's buffer may need the cgroup's room that those before it had.
    let mut nodes: Vec<NodeId> = plan.memory_nodes.iter().collect();
    nodes.sort_by_key(|node| !kept.contains_key(node));
    for node in nodes {
        state.trim();
        let outcome = run.column(node, kept.remove(&node));
        run.unless_refused(node, outcome)?;
    }
    run.report()
}

fn checked_kernels() -> Result<Kernels, Error> {
    let kernels = Kernels::best();
    let Some(wrong) = Kernels::widest().find_map(Kernels::first_wrong_loop) else {
        return Ok(kernels);
    };
    let message = format!(
        "the {} {wrong} loop disagrees with a scalar one on this CPU; please report that",
        kernels.name()
    );
    Err(Error::new(ErrorKind::System, message))
}

impl Run<'_> {
    /// A node that has no memory to give is skipped, unless it was asked for by name.
    fn unless_refused<T>(
        &mut self,
        node: NodeId,
        outcome: Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Alloc && !self.plan.nodes_are_chosen => {
                self.refused.insert(node, error);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    fn report(mut self) -> Result<Report, Error> {
        let (plan, topology) = (self.plan, self.state.topology());
        // A node is left out whole, so that no column is in part empty.
        self.cells.retain(|(_, node), cell| {
            let crew = plan.crews.iter().find(|crew| crew.node == cell.cpu_node);
            cell.buffer_bytes > 0 || crew.is_some_and(|crew| !plan.uses_buffer(crew, *node))
        });
        let cells: Vec<MatrixCell> = self.cells.into_values().collect();
        let every: Vec<&MatrixCell> = cells.iter().chain(&self.together).collect();
        if every.is_empty()
            && let Some((_, error)) = self.refused.pop_first()
        {
            return Err(error);
        }
        let mut notes = notes::about(&every, plan, |it| topology.last_level_cache_bytes(it));
        notes.extend(Note::skipped(&self.refused));
        notes.extend(notes::about_plan(plan));
        notes.extend(ProcessLimit::detect()?.iter().filter_map(Note::limit));
        let (together, totals) = (self.together, self.totals);
        Ok(Report { cells, together, totals, notes, instructions: self.kernels.name() })
    }
}
