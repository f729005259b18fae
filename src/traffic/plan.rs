//! Turns settings and a machine into nodes, CPUs, a size and a schedule.

use std::time::Duration;

use super::kernels::{self, Block};
use super::sampler::Schedule;
use super::{Bench, Metric};
use crate::topology::Topology;
use crate::vocabulary::{ByteSize, Error, ErrorKind, MIB, NodeId, NodeSet};

/// Shorter samples would measure the scheduler.
const SHORTEST_SAMPLE: Duration = Duration::from_millis(4);
/// An emulator's figures mean nothing at any size, and it fills memory slowly.
const EMULATED_BYTES: usize = 8 * MIB;

struct Effort {
    samples: usize,
    longest_sample: Duration,
    /// Samples shorten so that all of them together take no longer.
    budget: Duration,
    cache_multiple: usize,
    least_bytes: usize,
}

const QUICK: Effort = Effort {
    samples: 5,
    longest_sample: Duration::from_millis(50),
    budget: Duration::from_secs(4),
    cache_multiple: 4,
    least_bytes: 256 * MIB,
};
const FULL: Effort = Effort {
    samples: 9,
    longest_sample: Duration::from_millis(250),
    budget: Duration::from_secs(60),
    cache_multiple: 8,
    least_bytes: 1024 * MIB,
};

impl Effort {
    fn schedule(&self, cells: usize) -> Schedule {
        let with_warm_up = self.samples + 1;
        let length = self.budget.div_f64((cells * Metric::ALL.len() * with_warm_up) as f64);
        Schedule {
            samples: self.samples,
            length: length.clamp(SHORTEST_SAMPLE, self.longest_sample),
        }
    }
}

/// The CPUs of one node that take part. There is at least one.
#[derive(Debug)]
pub(super) struct Crew {
    pub(super) node: NodeId,
    pub(super) cpus: Vec<u32>,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) crews: Vec<Crew>,
    pub(super) memory_nodes: NodeSet,
    pub(super) nodes_are_chosen: bool,
    pub(super) bytes: usize,
    pub(super) size_is_chosen: bool,
    /// Gives every thread a block to copy from and one to copy to.
    pub(super) least_bytes: usize,
    pub(super) schedule: Schedule,
    pub(super) is_emulated: bool,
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
        let crew = |node| {
            let cpus = topology.node(node)?.allowed_cpus().iter().take(threads).collect();
            Ok(Crew { node, cpus })
        };
        let crews: Vec<Crew> = cpu_nodes.iter().map(crew).collect::<Result<_, Error>>()?;

        let (effort, is_emulated) =
            (if bench.quick { QUICK } else { FULL }, kernels::is_emulated());
        let most_threads = crews.iter().map(|crew| crew.cpus.len()).max().unwrap_or(1);
        let least_bytes = most_threads * 2 * size_of::<Block>();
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
                let past_cache = caches.max().unwrap_or(0).saturating_mul(effort.cache_multiple);
                past_cache.max(effort.least_bytes)
            }
        };
        Ok(Self {
            schedule: effort.schedule(crews.len() * memory_nodes.len()),
            crews,
            memory_nodes,
            nodes_are_chosen: bench.nodes.is_some(),
            bytes: bytes - bytes % size_of::<Block>(),
            size_is_chosen: bench.size.is_some(),
            least_bytes,
            is_emulated,
        })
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
    use crate::os::fake::FakeKernel;

    /// Node 2 has no memory, and node 8 no CPUs.
    fn plan(bench: Bench) -> Result<Plan, Error> {
        let kernel = FakeKernel::new(4096);
        kernel.set_nodes(&[(1, "0-3", 256 * MIB), (2, "4,6", 0), (8, "", 256 * MIB)]);
        Plan::new(&bench, &Topology::read(kernel).unwrap())
    }

    fn on(nodes: &str) -> Bench {
        Bench::new().nodes(nodes.parse().unwrap())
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
        ] {
            assert_eq!(plan(bench.clone()).unwrap_err().kind(), kind, "{bench:?}");
        }
    }

    #[test]
    fn samples_shorten_as_the_matrix_grows() {
        let millis = |cells| QUICK.schedule(cells).length.as_millis();
        assert_eq!([1, 4, 140].map(millis), [50, 41, 4]);
    }
}
