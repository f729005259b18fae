//! One bandwidth, with each kind of store in turn.

use super::Run;
use crate::traffic::crew::Crew;
use crate::traffic::kernels::{Block, Kernels};
use crate::traffic::sampler::{Samples, sample};
use crate::traffic::streams::{Stream, contenders};
use crate::traffic::{Figure, Measurement, Metric};
use crate::types::{Error, NodeId};

pub(super) struct Bandwidth {
    pub(super) total: Figure,
    pub(super) of_each_crew: Vec<Figure>,
}

impl Run<'_> {
    /// All crews stream through their blocks at once. The stores with the higher total count.
    pub(super) fn bandwidth(
        &mut self,
        metric: Metric,
        crews: &mut [(&Crew, &mut [Block])],
        (part_of, node): (Measurement, NodeId),
    ) -> Result<Bandwidth, Error> {
        let mut tried = Vec::new();
        for kernels in contenders(metric) {
            (self.step)(part_of, node);
            tried.push(self.stream(metric, kernels, crews)?);
        }
        let fastest =
            tried.into_iter().max_by(|a, b| a.total.median().total_cmp(&b.total.median()));
        Ok(fastest.expect("every CPU has some loops"))
    }

    fn stream(
        &self,
        metric: Metric,
        kernels: Kernels,
        crews: &mut [(&Crew, &mut [Block])],
    ) -> Result<Bandwidth, Error> {
        let bytes_per_call = self.plan.bytes_per_call(self.schedules.long.length);
        let jobs = crews.iter_mut().flat_map(|(crew, blocks)| {
            let streams = Stream::divide(blocks, crew.cpus.len(), kernels, metric, bytes_per_call);
            crew.cpus.iter().copied().zip(streams.map(|mut it| move || it.advance()))
        });
        let threads = sample(jobs, self.schedules.long)?;
        let stores = metric.writes().then_some(kernels.stores());
        let figure = |threads: &[Samples]| {
            Figure::gigabytes_per_second(&Samples::total(threads)).with_stores(stores)
        };
        let mut rest = &threads[..];
        let shares = crews.iter().filter_map(|(crew, _)| rest.split_off(..crew.cpus.len()));
        Ok(Bandwidth { total: figure(&threads), of_each_crew: shares.map(figure).collect() })
    }
}
