//! Turns settings and a machine into nodes, CPUs, a size and a schedule.

use std::time::Duration;

use super::crew::Crew;
use super::effort::{Effort, Schedules, Steps};
use super::kernels::{self, Block};
use super::{Bench, Measurement, Metric, loaded, sizes, streams};
use crate::topology::Topology;
use crate::types::{ByteSize, Error, ErrorKind, KIB, MIB, NodeId, NodeSet};

/// An emulator's figures mean nothing at any size, and it fills memory slowly.
const EMULATED_BYTES: usize = 2 * MIB;
/// Enough for a thread's three arrays.
const LEAST_BYTES_PER_THREAD: usize = KIB;
const LONGEST_TIME: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) crews: Vec<Crew>,
    pub(super) memory_nodes: NodeSet,
    pub(super) nodes_are_chosen: bool,
    pub(super) bytes: usize,
    pub(super) size_is_chosen: bool,
    pub(super) least_bytes: usize,
    pub(super) chosen_time: Option<Duration>,
    pub(super) is_emulated: bool,
    effort: Effort,
    only: Option<Vec<Measurement>>,
}

fn invalid<T>(message: impl Into<String>) -> Result<T, Error> {
    Err(Error::new(ErrorKind::InvalidInput, message))
}

impl Plan {
    pub(super) fn new(bench: &Bench, topology: &Topology) -> Result<Self, Error> {
        let (cpu_nodes, memory_nodes) = sides(bench.nodes.as_ref(), topology)?;
        let threads = match bench.threads {
            Some(0) => return invalid("the benchmark needs at least one thread"),
            threads => threads.unwrap_or(usize::MAX),
        };
        if bench.only.as_ref().is_some_and(Vec::is_empty) {
            return invalid("choose at least one measurement");
        }
        let effort = if bench.quick { Effort::QUICK } else { Effort::FULL };
        let effort = match bench.time {
            Some(time) if time.is_zero() || time > LONGEST_TIME => {
                return invalid("give the benchmark a time above zero, and of at most a day");
            }
            Some(time) => effort.lasting(time),
            None => effort,
        };
        let crew = |node| Crew::new(node, threads, &memory_nodes, topology);
        let crews: Vec<Crew> = cpu_nodes.iter().map(crew).collect::<Result<_, Error>>()?;

        let is_emulated = kernels::is_emulated();
        let most_threads = crews.iter().map(|crew| crew.cpus.len()).max().unwrap_or(1);
        let least_bytes = most_threads * LEAST_BYTES_PER_THREAD;
        let bytes = match bench.size {
            Some(bytes) if bytes < least_bytes => {
                let [size, least] = [bytes, least_bytes].map(ByteSize::new);
                return invalid(format!(
                    "a buffer of {size} is too small for the threads; give at least {least}"
                ));
            }
            Some(bytes) => bytes,
            None if is_emulated => EMULATED_BYTES,
            None => {
                let caches = cpu_nodes.iter().filter_map(|it| topology.last_level_cache_bytes(it));
                effort.bytes_past(caches.max().unwrap_or(0))
            }
        };
        Ok(Self {
            crews,
            memory_nodes,
            nodes_are_chosen: bench.nodes.is_some(),
            bytes: bytes - bytes % size_of::<Block>(),
            size_is_chosen: bench.size.is_some(),
            least_bytes,
            chosen_time: bench.time,
            is_emulated,
            effort,
            only: bench.only.clone(),
        })
    }

    /// What a stream moves between two looks at the clock: enough to hide that and the fence, and
    /// too little to outlast a sample when many threads share a slow link.
    pub(super) fn bytes_per_call(&self, sample: Duration) -> usize {
        match sample.as_millis() {
            _ if self.is_emulated => 16 * KIB,
            ..20 => 256 * KIB,
            _ => MIB,
        }
    }

    pub(super) fn wants(&self, measurement: impl Into<Measurement>) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(&measurement.into()))
    }

    /// Whether the measurement is wanted, and is made a pair at a time for this pair.
    pub(super) fn makes(&self, what: impl Into<Measurement>, crew: &Crew, memory: NodeId) -> bool {
        let what = what.into();
        self.wants(what)
            && match what {
                Measurement::Matrix(it) => {
                    !it.needs_partner() || self.partner(crew, memory).is_some()
                }
                Measurement::Loaded => {
                    !crew.others.is_empty() && [crew.nearest, crew.farthest].contains(&memory)
                }
                Measurement::Sizes => crew.node == self.crews[0].node && memory == crew.nearest,
                Measurement::Together => false,
            }
    }

    /// Whether the pair needs the memory node's buffer.
    pub(super) fn uses_buffer(&self, crew: &Crew, memory: NodeId) -> bool {
        let metrics = Metric::BANDWIDTHS.into_iter().chain([Metric::Latency]).map(Into::into);
        let mut users = metrics.chain([Measurement::Loaded, Measurement::Sizes]);
        users.any(|it| self.makes(it, crew, memory))
    }

    /// A CPU on `node` for the crew's leader to trade with.
    pub(super) fn partner(&self, crew: &Crew, node: NodeId) -> Option<u32> {
        match node == crew.node {
            true => crew.others.first().copied(),
            false => self.crews.iter().find(|it| it.node == node).map(Crew::leader),
        }
    }

    /// If no buffer shrinks and no node is skipped.
    pub(super) fn steps(&self) -> Steps {
        let tries = |metric| streams::contenders(metric).count();
        let mut steps = Steps { long: 0, brief: 0 };
        if self.wants(Measurement::Together) {
            steps.long += Metric::BANDWIDTHS.map(tries).iter().sum::<usize>();
        }
        for (crew, memory) in
            self.crews.iter().flat_map(|crew| self.memory_nodes.iter().map(move |it| (crew, it)))
        {
            let made = |what: Measurement| usize::from(self.makes(what, crew, memory));
            steps.long += made(Metric::Latency.into());
            steps.long +=
                Metric::BANDWIDTHS.map(|it| made(it.into()) * tries(it)).iter().sum::<usize>();
            steps.long += made(Measurement::Loaded) * loaded::STEPS;
            steps.brief += Metric::SMALL.map(|it| made(it.into())).iter().sum::<usize>();
            steps.brief += made(Measurement::Sizes) * sizes::up_to(self.bytes).count();
        }
        steps
    }

    pub(super) fn schedules(&self) -> Schedules {
        self.effort.schedules(self.steps())
    }
}

/// The nodes that lend CPUs, and those that lend memory. Neither set is empty.
fn sides(chosen: Option<&NodeSet>, topology: &Topology) -> Result<(NodeSet, NodeSet), Error> {
    let all = topology.nodes().iter().map(|node| node.id()).collect();
    let nodes = chosen.unwrap_or(&all);
    let Some(first) = nodes.iter().next() else { return invalid("choose at least one node") };
    let cpu_nodes = topology.worker_nodes().intersection(nodes);
    let memory_nodes = topology.memory_nodes().intersection(nodes);
    for node in chosen.iter().flat_map(|it| it.iter()).filter(|&it| !cpu_nodes.contains(it)) {
        topology.require_memory(node)?;
    }
    if cpu_nodes.is_empty() {
        topology.require_cpus(first)?;
    }
    if memory_nodes.is_empty() {
        topology.require_memory(first)?;
    }
    Ok((cpu_nodes, memory_nodes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake_kernel::FakeKernel;

    /// Node 2 has no memory, and node 8 no CPUs.
    fn plan(bench: Bench) -> Result<Plan, Error> {
        let kernel = FakeKernel::new(4096);
        kernel.set_nodes(&[(1, "0-3", 256 * MIB), (2, "4,6", 0), (8, "", 256 * MIB)]);
        Plan::new(&bench, &Topology::read(kernel).unwrap())
    }

    fn on(nodes: &str) -> Bench {
        Bench::new().nodes(nodes.parse::<NodeSet>().unwrap().iter())
    }

    #[test]
    fn each_node_lends_what_it_has() {
        let all = plan(Bench::new().threads(3)).unwrap();
        let crews: Vec<_> = all.crews.iter().map(|it| (it.node.get(), &it.cpus[..])).collect();
        assert_eq!(crews, [(1, &[0, 1, 2][..]), (2, &[4, 6][..])]);
        assert_eq!(all.memory_nodes.to_string(), "1,8");
        let some = plan(on("2,8")).unwrap();
        assert_eq!((some.crews.len(), some.memory_nodes.to_string()), (1, "8".to_owned()));
    }

    #[test]
    fn impossible_settings_name_their_cause() {
        for (bench, kind) in [
            (on("0-1"), ErrorKind::UnknownNode),
            (on("2"), ErrorKind::MemorylessNode),
            (on("8"), ErrorKind::CpulessNode),
            (on(""), ErrorKind::InvalidInput),
            (Bench::new().threads(0), ErrorKind::InvalidInput),
            (Bench::new().size(4095), ErrorKind::InvalidInput),
            (Bench::new().time(Duration::ZERO), ErrorKind::InvalidInput),
            (Bench::new().time(Duration::MAX), ErrorKind::InvalidInput),
            (Bench::new().only([Metric::Read; 0]), ErrorKind::InvalidInput),
        ] {
            assert_eq!(plan(bench.clone()).unwrap_err().kind(), kind, "{bench:?}");
        }
    }

    #[test]
    fn a_trade_needs_a_second_cpu_on_the_memory_node() {
        let plan = plan(Bench::new().threads(1)).unwrap();
        let partner = |crew: usize, node| plan.partner(&plan.crews[crew], NodeId::new(node));
        assert!(partner(0, 1).is_some_and(|cpu| (1..=3).contains(&cpu)));
        assert_eq!([partner(1, 1), partner(0, 8)], [Some(0), None]);
    }

    /// The time of the samples on so many nodes of four CPUs.
    fn seconds(bench: Bench, nodes: u32) -> f64 {
        let lists: Vec<_> = (0..nodes).map(|it| format!("{}-{}", 4 * it, 4 * it + 3)).collect();
        let nodes: Vec<_> =
            (0..).zip(&lists).map(|(id, cpus)| (id, &cpus[..], 256 * MIB)).collect();
        let kernel = FakeKernel::new(4096);
        kernel.set_nodes(&nodes);
        let plan = Plan::new(&bench, &Topology::read(kernel).unwrap()).unwrap();
        plan.schedules().total.as_secs_f64()
    }

    #[test]
    fn the_samples_keep_to_their_budget_on_all_but_the_largest_machines() {
        for nodes in [1, 2, 3] {
            assert!(seconds(Bench::new().quick(true), nodes) < 4.01, "{nodes} nodes");
        }
        for nodes in [1, 2, 8, 12] {
            assert!(seconds(Bench::new(), nodes) < 60.01, "{nodes} nodes");
        }
        assert!(seconds(Bench::new(), 32) < 240.0);
    }
}
