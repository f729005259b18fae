//! One pair of nodes at a time.

use super::Run;
use crate::buffers::Buffer;
use crate::traffic::chain::Chain;
use crate::traffic::crew::Crew;
use crate::traffic::effort::Schedules;
use crate::traffic::kernels::Block;
use crate::traffic::sampler::sample;
use crate::traffic::streams::PATTERN;
use crate::traffic::{
    Figure, MatrixCell, Measurement, Metric, bounce, buffer, frees, loaded, sizes,
};
use crate::types::{Error, NodeId};

impl Run<'_> {
    fn cell(&mut self, crew: &Crew, node: NodeId) -> &mut MatrixCell {
        let new = || MatrixCell::new(crew.node, node, crew.cpus.len());
        self.cells.entry((crew.node, node)).or_insert_with(new)
    }

    pub(super) fn small_metrics(&mut self, node: NodeId) -> Result<(), Error> {
        let (plan, pool, schedule) = (self.plan, self.state.pool(node)?, self.schedules.brief);
        for crew in &plan.crews {
            for metric in Metric::SMALL.into_iter().filter(|&it| plan.makes(it, crew, node)) {
                (self.step)(metric.into(), node);
                let partner = plan.partner(crew, node).filter(|_| metric.needs_partner());
                let (figure, percent) = match (metric, partner) {
                    (Metric::Bounce, Some(cpu)) => {
                        bounce::measure(pool, [crew.leader(), cpu], schedule)?
                    }
                    _ => frees::measure(pool, crew.leader(), partner, schedule)?,
                };
                let cell = self.cell(crew, node);
                cell.figures.push((metric, figure));
                cell.found_on_node(percent);
            }
        }
        Ok(())
    }

    /// Every crew in turn against one node's buffer.
    pub(super) fn column(
        &mut self,
        node: NodeId,
        kept: Option<Buffer<Block>>,
    ) -> Result<(), Error> {
        let plan = self.plan;
        let crews: Vec<&Crew> = plan.crews.iter().filter(|it| plan.uses_buffer(it, node)).collect();
        let mut blocks = match kept {
            _ if crews.is_empty() => return Ok(()),
            Some(blocks) => blocks,
            None => buffer::allocate(self.state.pool(node)?, plan, &[])?,
        };
        if plan.wants(Metric::Latency) {
            let mut chain = Chain::lay(&mut blocks, self.kernels);
            for crew in &crews {
                (self.step)(Metric::Latency.into(), node);
                let samples = sample([(crew.leader(), || chain.walk())], self.schedules.long)?;
                let figure = Figure::nanoseconds(&samples[0]);
                self.cell(crew, node).figures.push((Metric::Latency, figure));
            }
        }
        // A chain's links would be subnormal doubles to the triad.
        self.kernels.write(&mut blocks, PATTERN);
        for &crew in &crews {
            for metric in Metric::BANDWIDTHS.into_iter().filter(|&it| plan.wants(it)) {
                let found =
                    self.bandwidth(metric, &mut [(crew, &mut blocks)], (metric.into(), node))?;
                self.cell(crew, node).figures.push((metric, found.total));
            }
        }
        for crew in &crews {
            self.curves(crew, node, &mut blocks)?;
        }
        let percent = buffer::percent_on(node, &blocks)?;
        for crew in crews {
            let cell = self.cell(crew, node);
            cell.buffer_bytes = size_of_val(&*blocks);
            cell.found_on_node(percent);
        }
        Ok(())
    }

    fn curves(&mut self, crew: &Crew, node: NodeId, blocks: &mut [Block]) -> Result<(), Error> {
        let (kernels, Schedules { long, brief, .. }) = (self.kernels, self.schedules);
        if self.plan.makes(Measurement::Loaded, crew, node) {
            let mut step = || (self.step)(Measurement::Loaded, node);
            self.cell(crew, node).loaded = loaded::measure(blocks, crew, kernels, long, &mut step)?;
        }
        if self.plan.makes(Measurement::Sizes, crew, node) {
            for bytes in sizes::up_to(size_of_val(blocks)) {
                (self.step)(Measurement::Sizes, node);
                let point = sizes::measure(blocks, bytes, crew.leader(), kernels, brief)?;
                self.cell(crew, node).sizes.push(point);
            }
        }
        Ok(())
    }
}
