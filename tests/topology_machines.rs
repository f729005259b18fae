//! Exports of real machines, where `../shared/topologies` holds them with their right answers.

#![cfg(feature = "hwloc")]

use std::io::Write;
use std::path::Path;

use numapool::topology::{DeviceKind, Topology};
use numapool::{ErrorKind, NodeId};
use serde_json::Value;

fn numbers(list: &Value) -> Vec<u32> {
    serde_json::from_value(list.clone()).expect("a list of ids")
}

fn gpu_nodes(topology: &Topology) -> Vec<u32> {
    (0..).map_while(|gpu| topology.locate(&format!("gpu:{gpu}")).ok()).map(NodeId::get).collect()
}

#[test]
fn real_machines_read_as_they_are() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/topologies");
    if !folder.is_dir() {
        // Not `eprintln!`, which the test harness would hide.
        writeln!(std::io::stderr(), "skipped: there are no exports in {}", folder.display())
            .unwrap();
        return;
    }
    let expected = std::fs::read_to_string(folder.join("expected.json")).unwrap();
    let expected: Value = serde_json::from_str(&expected).unwrap();
    for (file, answers) in expected.as_object().unwrap() {
        check_answers(file, &Topology::from_xml_file(folder.join(file)).unwrap(), answers);
    }
    check_peculiarities(|name| {
        Topology::from_xml_file(folder.join(format!("{name}.xml"))).unwrap()
    });
}

fn check_answers(file: &str, topology: &Topology, answers: &Value) {
    let ids: Vec<u32> = topology.nodes().iter().map(|node| node.id().get()).collect();
    assert_eq!(ids, numbers(&answers["nodes"]), "{file}");
    let near = answers["nodes_near_device"].as_object().expect("a map of devices");
    assert_eq!(topology.devices().expect(file).len(), near.len(), "{file}");
    for (address, nodes) in near {
        // Where several are near, the first is the one with CPUs and ordinary memory.
        let node = topology.locate(address).expect(address);
        assert_eq!(node.get(), numbers(nodes)[0], "{file} {address}");
    }
}

fn check_peculiarities(load: impl Fn(&str) -> Topology) {
    let workers = |name| load(name).worker_nodes().to_string();
    assert_eq!(workers("16amd64-8n2c-cpusets"), "1-3");
    assert_eq!(workers("64intel64-fakeKNL-SNC4-hybrid"), "0-3");
    assert_eq!(workers("8ia64-2n2s2c+1n.v1"), "0,2");
    assert_eq!(workers("power9-gpu-nodes-kept"), "0,8");
    assert_eq!(load("16amd64-8n2c-cpusets").node_of_cpu(0), None);
    assert_eq!(load("48amd64-4d2n6c-sparse").node_of_cpu(47), Some(73.into()));

    let offlines = load("16em64t-4s2c2t-offlines");
    assert_eq!(offlines.nodes()[0].memory_bytes(), None);
    assert_eq!(offlines.memory_nodes().len(), 1);
    assert_eq!((offlines.node_of_cpu(2), offlines.distance(0.into(), 0.into())), (None, None));

    let without_zero = load("offline-cpu0-node0");
    assert_eq!(without_zero.locate("cpu:0").map_err(|it| it.kind()), Err(ErrorKind::UnknownDevice));
    assert_eq!(without_zero.locate("node:0").map_err(|it| it.kind()), Err(ErrorKind::UnknownNode));

    let interleaved = load("24em64t-2n6c2t-pci");
    assert!((0..24).all(|cpu| interleaved.node_of_cpu(cpu) == Some((cpu % 2).into())));
    assert_eq!(gpu_nodes(&interleaved), [0, 1, 1]);
    let kinds = interleaved.devices().into_iter().flatten().map(|device| device.kind());
    assert_eq!(kinds.filter(|&kind| kind == DeviceKind::Display).count(), 1);

    let out_of_order = load("memorysidecaches");
    assert!((0..4).all(|cpu| out_of_order.node_of_cpu(cpu) == Some(cpu.into())));
    let row = [0, 1, 2, 3].map(|to| out_of_order.distance(0.into(), to.into()));
    assert_eq!(row, [10, 21, 11, 21].map(Some));

    let dgx = load("nvidiaDGX2");
    assert_eq!(gpu_nodes(&dgx), [[0; 8], [1; 8]].concat());
    assert_eq!(dgx.distance(0.into(), 1.into()), Some(21));
    assert_eq!(gpu_nodes(&load("power9-gpu-nodes-kept")), [0, 0, 0, 8, 8, 8]);
    assert_eq!(load("16intel64-manyVFs").locate("eth6").ok(), Some(1.into()));
}
