//! All nodes at once.

use super::{Buffers, Run};
use crate::traffic::streams::PATTERN;
use crate::traffic::{MatrixCell, Measurement, Metric, buffer};
use crate::types::{Error, NodeId};

impl Run<'_> {
    /// All crews at once, each on a buffer of its own. Returns those that can serve the matrix too.
    pub(super) fn together(&mut self) -> Result<Buffers, Error> {
        let homes: Vec<NodeId> = self.plan.crews.iter().map(|crew| crew.nearest).collect();
        let mut held = Vec::new();
        for (index, crew) in self.plan.crews.iter().enumerate() {
            let pool = self.state.pool(crew.nearest)?;
            let outcome = buffer::allocate(pool, self.plan, &homes[index + 1..]);
            if let Some(mut blocks) =
                self.unless_refused(pool.node(), outcome.map_err(Error::from))?
            {
                self.kernels.write(&mut blocks, PATTERN);
                self.together.push(MatrixCell::new(crew.node, crew.nearest, crew.cpus.len()));
                held.push((crew, blocks));
            }
        }
        let Some(first) = self.together.first().map(MatrixCell::memory_node) else {
            return Ok(Buffers::new());
        };
        let mut crews: Vec<_> = held.iter_mut().map(|(crew, it)| (*crew, &mut it[..])).collect();
        for metric in Metric::BANDWIDTHS {
            let found = self.bandwidth(metric, &mut crews, (Measurement::Together, first))?;
            for (cell, figure) in self.together.iter_mut().zip(found.of_each_crew) {
                cell.figures.push((metric, figure));
            }
            self.totals.push((metric, found.total));
        }
        for (cell, (_, blocks)) in self.together.iter_mut().zip(&held) {
            cell.buffer_bytes = size_of_val(&**blocks);
            cell.found_on_node(buffer::percent_on(cell.memory_node, blocks)?);
        }
        // One that shrank may grow once the others are gone.
        held.retain(|(_, blocks)| size_of_val(&**blocks) == self.plan.bytes);
        Ok(held.into_iter().map(|(crew, blocks)| (crew.nearest, blocks)).collect())
    }
}
