//! Fills in the matrix, one node's memory at a time.

use super::chain::Chain;
use super::kernels::{Block, Kernels};
use super::notes::{self, Note};
use super::plan::Plan;
use super::sampler::sample;
use super::streams::Stream;
use super::{Cell, Figure, Metric, Progress, Report, buffer};
use crate::buffers::Placement;
use crate::observe::ProcessLimit;
use crate::registry::ProcessState;
use crate::vocabulary::{Error, ErrorKind, NodeId};

const GIGA: f64 = 1e9;

pub(super) fn all(
    state: &ProcessState,
    plan: &Plan,
    progress: &mut dyn FnMut(Progress),
) -> Result<Report, Error> {
    let kernels = Kernels::best();
    let steps_per_node = 1 + plan.crews.len() * Metric::ALL.len();
    let total = steps_per_node * plan.memory_nodes.len();
    let (mut cells, mut refused) = (Vec::new(), Vec::new());
    for (index, memory_node) in plan.memory_nodes.iter().enumerate() {
        let mut done = index * steps_per_node;
        let mut step = || {
            progress(Progress { done, total, memory_node });
            done += 1;
        };
        step();
        let pool = state.pool(memory_node)?;
        match buffer::allocate(pool, plan) {
            Ok(mut blocks) => {
                cells.extend(column(plan, kernels, memory_node, &mut blocks, &mut step)?);
            }
            Err(error) if plan.nodes_are_chosen => return Err(error.into()),
            Err(error) => refused.push((memory_node, error)),
        }
        // The next node's buffer may need the same cgroup's room.
        pool.trim();
    }
    if cells.is_empty() {
        return Err(refused.swap_remove(0).1.into());
    }
    cells.sort_by_key(|cell| (cell.cpu_node, cell.memory_node));

    let mut notes = notes::about(&cells, plan, |it| state.topology().last_level_cache_bytes(it));
    notes.extend(Note::skipped(&refused));
    notes.extend(ProcessLimit::detect()?.iter().filter_map(Note::limit));
    Ok(Report { cells, notes, instructions: kernels.name() })
}

/// Every crew against one buffer. The walks come first, because the streams overwrite the chain.
fn column(
    plan: &Plan,
    kernels: Kernels,
    memory_node: NodeId,
    blocks: &mut [Block],
    step: &mut dyn FnMut(),
) -> Result<Vec<Cell>, Error> {
    let mut chain = Chain::lay(blocks, kernels);
    let mut latencies = Vec::new();
    for crew in &plan.crews {
        step();
        let samples = sample([(crew.cpus[0], || chain.walk())].into_iter(), plan.schedule)?;
        latencies.push(Figure::of(&samples, |loads_per_second| GIGA / loads_per_second));
    }

    let mut cells = Vec::new();
    for (crew, latency) in plan.crews.iter().zip(latencies) {
        let mut figures = vec![(Metric::Latency, latency)];
        for metric in [Metric::Read, Metric::Write, Metric::Copy] {
            step();
            let streams = Stream::divide(blocks, crew.cpus.len(), kernels, metric);
            let jobs = streams.map(|mut stream| move || stream.advance());
            let samples = sample(crew.cpus.iter().copied().zip(jobs), plan.schedule)?;
            figures
                .push((metric, Figure::of(&samples, |bytes_per_second| bytes_per_second / GIGA)));
        }
        cells.push(Cell {
            cpu_node: crew.node,
            memory_node,
            threads: crew.cpus.len(),
            buffer_bytes: size_of_val(blocks),
            percent_on_node: percent_on(memory_node, blocks)?,
            figures,
        });
    }
    Ok(cells)
}

fn percent_on(node: NodeId, blocks: &[Block]) -> Result<Option<f64>, Error> {
    match Placement::of(blocks) {
        Ok(placement) => Ok(Some(placement.percent_on(node))),
        Err(error) if error.kind() == ErrorKind::BindingDenied => Ok(None),
        Err(error) => Err(error),
    }
}
