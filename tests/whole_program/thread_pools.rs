//! The rayon and tokio builders. Where their memory lands is for `numa-tests` to judge.

use std::thread;

use numapool::{ErrorKind, Topology, workers};

use crate::support::usable_node;

#[test]
fn there_is_a_pool_and_a_runtime_for_each_node_sized_from_its_cpus() {
    let topology = Topology::detect().unwrap();
    let pools = numapool::rayon::pool_per_node().unwrap();
    let runtimes = numapool::tokio::runtime_per_node().unwrap();
    assert_eq!([pools.len(), runtimes.len()], [topology.worker_nodes().len(); 2]);
    for ((node, pool), (_, runtime)) in pools.iter().zip(&runtimes) {
        let cpus = topology.node(*node).unwrap().allowed_cpus().len();
        let threads = cpus.min(thread::available_parallelism().unwrap().get());
        assert_eq!(pool.broadcast(|_| workers::current_node()), vec![*node; threads]);
        assert_eq!(runtime.metrics().num_workers(), threads);
    }
}

#[test]
fn builders_can_be_configured() {
    let pool = numapool::rayon::pool_on(usable_node(), |it| it.num_threads(5)).unwrap();
    let runtime = numapool::tokio::runtime_on(usable_node(), |it| it.worker_threads(5)).unwrap();
    assert_eq!([pool.current_num_threads(), runtime.metrics().num_workers()], [5, 5]);
}

#[test]
fn an_unknown_node_is_an_error() {
    assert_eq!(numapool::rayon::pool_on(5000, |it| it).unwrap_err().kind(), ErrorKind::UnknownNode);
    assert_eq!(
        numapool::tokio::runtime_on(5000, |it| it).unwrap_err().kind(),
        ErrorKind::UnknownNode
    );
}
