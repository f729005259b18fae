//! The benchmark as a library call. Nothing here depends on how fast the machine is.

use std::time::Duration;

use numapool::Topology;
use numapool::traffic::{Bench, Metric};

#[test]
fn a_run_measures_all_that_the_node_allows_and_counts_its_steps() {
    let topology = Topology::detect().unwrap();
    let node =
        topology.worker_nodes().intersection(&topology.memory_nodes()).iter().next().unwrap();
    let has_two_cpus = topology.node(node).unwrap().allowed_cpus().len() > 1;
    let bench = Bench::new().nodes([node]).threads(2).size(1 << 20);

    let mut steps = Vec::new();
    let report =
        bench.time(Duration::from_millis(100)).run_with_progress(|it| steps.push(it)).unwrap();

    let counts = steps.iter().map(|it| (it.done(), it.total()));
    assert!(counts.eq((0..steps.len()).map(|done| (done, steps.len()))), "{steps:?}");
    let cell = report.cell(node, node).unwrap();
    for (metric, writes) in
        [(Metric::Read, false), (Metric::Write, true), (Metric::Copy, true), (Metric::Triad, true)]
    {
        for figure in [cell.figure(metric), report.total(metric)].map(Option::unwrap) {
            assert!(figure.median() > 0.0 && figure.spread_percent() >= 0.0, "{figure:?}");
            assert_eq!(figure.stores().is_some(), writes, "{metric:?}");
        }
    }
    for metric in [Metric::Bounce, Metric::ForeignFree] {
        assert_eq!(cell.figure(metric).is_some(), has_two_cpus, "{metric:?}");
    }
    let loads: Vec<bool> = cell.loaded().iter().map(|it| it.load().is_some()).collect();
    assert_eq!(loads, if has_two_cpus { &[false, true, true, true, true, true][..] } else { &[] });
    assert_eq!(cell.sizes().last().unwrap().bytes(), cell.buffer_bytes());
}
