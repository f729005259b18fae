//! Exported machines: sound files however they were saved, and damaged ones.

#![cfg(feature = "hwloc")]

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use numapool::topology::Topology;
use numapool::{Error, ErrorKind, NodeId};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const SAMPLE: &str = include_str!("topology_samples/two_sockets.xml");

const VERSION_1_WITHOUT_NUMA: &str = r#"<topology>
<object type="Machine" cpuset="0x3" local_memory="4096">
<object type="Socket" cpuset="0x3">
<object type="Cache" cpuset="0x3" depth="2" cache_size="1024" cache_type="0">
<object type="PU" os_index="0" cpuset="0x1"/>
<object type="PU" os_index="1" cpuset="0x2"/>
</object>
</object>
</object>
</topology>"#;

const VERSION_1: &str = r#"<topology>
<object type="Machine" cpuset="0x3">
<distances nbobjs="2" relative_depth="1" latency_base="10">
<latency value="1"/><latency value="2.1"/><latency value="3"/><latency value="1"/>
</distances>
<object type="NUMANode" os_index="4" cpuset="0x1" local_memory="4096">
<object type="PU" os_index="0" cpuset="0x1"/>
<object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00"/>
</object>
<object type="NUMANode" os_index="2" cpuset="0x2" local_memory="4096">
<object type="PU" os_index="1" cpuset="0x2"/>
</object>
</object>
</topology>"#;

fn load(contents: impl AsRef<[u8]>) -> Result<Topology, Error> {
    let file = tempfile::NamedTempFile::new().expect("a scratch file");
    fs::write(&file, contents).expect("a scratch file");
    Topology::from_xml_file(&file)
}

#[track_caller]
fn assert_refused(outcome: Result<Topology, Error>, cause: &str) {
    let error = outcome.expect_err(cause);
    assert_eq!(error.kind(), ErrorKind::Topology);
    assert!(error.to_string().contains(cause), "{cause:?} is not in: {error}");
}

#[test]
fn cpus_go_to_one_node_and_devices_follow_them() {
    let topology = load(SAMPLE).unwrap();
    assert!(!topology.is_this_machine());
    let cpus: Vec<_> =
        topology.nodes().iter().map(|it| format!("{}:{}", it.id(), it.cpus())).collect();
    assert_eq!(cpus, ["0:", "1:0-1", "3:", "5:2"]);
    assert_eq!(topology.distance(5.into(), 3.into()), Some(13));
    assert_eq!(topology.last_level_cache_bytes(1.into()), Some(8 << 20));
    for (name, node) in [("eth0", 1), ("gpu:0", 5), ("10000:01:00.0", 5), ("/dev/nvme0n1p1", 5)] {
        assert_eq!(topology.locate(name).unwrap(), NodeId::new(node), "{name}");
    }
    assert_eq!(topology.locate("eth1").unwrap_err().kind(), ErrorKind::UnknownLocality);
    for name in ["lo", "eth01", "gpu:1"] {
        assert_eq!(topology.locate(name).unwrap_err().kind(), ErrorKind::UnknownDevice, "{name}");
    }
}

#[test]
fn version_1_loads_with_and_without_nodes() {
    let topology = load(VERSION_1).unwrap();
    assert_eq!(topology.distance(4.into(), 2.into()), Some(21));
    assert_eq!(topology.locate("gpu:0").unwrap(), NodeId::new(4));

    let topology = load(VERSION_1_WITHOUT_NUMA).unwrap();
    let [node] = topology.nodes() else { panic!("{topology:?}") };
    assert_eq!((node.cpus().len(), node.memory_bytes()), (2, Some(4096)));
    assert_eq!(topology.last_level_cache_bytes(node.id()), Some(1024));
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(unit).collect()
    };
    let expected = format!("{:?}", load(SAMPLE).unwrap());
    for saved in [
        format!("\u{feff}{SAMPLE}").into_bytes(),
        format!("\n  {SAMPLE}\n\n").into(),
        SAMPLE.replace('\n', "\r\n").into(),
        SAMPLE.replace('\n', "").into(),
        SAMPLE.replace('"', "'").into(),
        SAMPLE.replace("<object", "<!-- <note> --><object").into(),
        SAMPLE.replace("version=\"2.0\"", "version=\"3.0\"").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(format!("{:?}", load(saved).unwrap()), expected);
    }
}

#[test]
fn what_is_no_topology_file_is_refused_with_its_cause() {
    let dir = tempfile::tempdir().unwrap();
    let (huge, fifo) = (dir.path().join("huge"), dir.path().join("fifo"));
    File::create(&huge).unwrap().set_len(1 << 34).unwrap();
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    for (path, cause) in [
        (&*dir.path().join("absent"), "No such file"),
        (dir.path(), "directory"),
        (&huge, "limit of 32 MiB"),
        (&fifo, "pipe"),
        (Path::new("/dev/zero"), "device"),
    ] {
        assert_refused(Topology::from_xml_file(path), cause);
    }
    assert_refused(load(" \n"), "empty");
    assert_refused(load("{\"nodes\": []}"), "not XML");
    assert_refused(load("<html></html>"), "not an hwloc topology");
    assert_refused(load("<a b='/>'>".repeat(100_000)), "nest");
    assert_refused(load(format!("<a{}/>", " b=''".repeat(100_000))), "attributes");
    assert_refused(load("<object/>".repeat(100_000)), "objects");
    assert_refused(load("<!DOCTYPE a [<!ENTITY b 'c'>]><a/>"), "entities");
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    assert_refused(load(&SAMPLE[..SAMPLE.len() / 2]), "truncated");
    for length in (0..SAMPLE.trim_end().len()).step_by(13) {
        assert!(load(&SAMPLE[..length]).is_err(), "{length} bytes");
    }
}

#[test]
fn damage_is_named_with_its_line() {
    for (sound, damaged, cause) in [
        ("\"PU\" os_index=\"2\"", "\"PU\" os_index=\"3\"", "line 22: a PU's cpuset"),
        ("os_index=\"5\"", "os_index=\"3\"", "line 21: two nodes"),
        ("os_index=\"5\"", "os_index=\"4294967295\"", "line 21: os_index"),
        ("\"Package\" os_index=\"1\" cpuset", "\"Package\" other", "line 19: no cpuset"),
        ("1 5 0 3 ", "1 5 0 ", "line 32: the distances"),
        ("version=\"2.0\"", "version=\"4.0\"", "versions"),
    ] {
        assert_refused(load(SAMPLE.replace(sound, damaged)), cause);
    }
}

const VALUES: [&str; 24] = [
    "",
    "0",
    "1",
    "2",
    "3",
    "-1",
    "1023",
    "99999999999999999999",
    "0x0",
    "0x1",
    "0x3",
    "0xf...f",
    "Machine",
    "Package",
    "Group",
    "NUMANode",
    "MemCache",
    "Cache",
    "L2Cache",
    "PU",
    "PCIDev",
    "OSDev",
    "Misc",
    "&amp;&#10;é",
];

/// Drops, repeats or moves a line, or puts `value` in one of its attributes.
fn damage(lines: &mut Vec<String>, (kind, line, place, value): (u8, Index, Index, &str)) {
    let line = line.index(lines.len());
    let mut pieces: Vec<&str> = lines[line].split('"').collect();
    match kind {
        0 => drop(lines.remove(line)),
        1 => lines.insert(place.index(lines.len()), lines[line].clone()),
        2 | 3 => {
            let moved = lines.remove(line);
            lines.insert(place.index(lines.len()), moved);
        }
        _ if pieces.len() > 2 => {
            let attribute = place.index(pieces.len() / 2);
            pieces[attribute * 2 + 1] = value;
            lines[line] = pieces.join("\"");
        }
        _ => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: ProptestConfig::default().cases * 4,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_files_are_refused_or_read_as_a_consistent_machine(
        sample in select(&[SAMPLE, VERSION_1, VERSION_1_WITHOUT_NUMA][..]),
        edits in prop::collection::vec((0..6u8, any::<Index>(), any::<Index>(), select(&VALUES[..])), 1..4),
    ) {
        let mut lines: Vec<String> = sample.lines().map(str::to_owned).collect();
        edits.into_iter().for_each(|edit| damage(&mut lines, edit));
        match load(lines.join("\n")) {
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Topology),
            Ok(topology) => {
                prop_assert!(!topology.nodes().is_empty());
                for node in topology.nodes() {
                    prop_assert!(node.cpus().iter().all(|cpu| topology.node_of_cpu(cpu) == Some(node.id())));
                }
            }
        }
    }
}
