//! `numapool check`.

use std::process::Command;

use numapool::Topology;
use serde_json::{Value, json};

use crate::support::{assert_has_format, assert_refused, json, local_node, named, run, text};

#[test]
fn every_node_is_filled_or_said_to_be_skipped() {
    let found = json("$numapool check --json --size '1.5 mb'");
    let (nodes, skipped) =
        (found["nodes"].as_array().unwrap(), found["skipped"].as_array().unwrap());
    assert_eq!(nodes.len() + skipped.len(), Topology::detect().unwrap().nodes().len());
    for node in nodes {
        assert!(node["peak_bytes"].as_u64().unwrap() >= 3 << 19, "{node}");
        match (named(&found["limits"], "mbind"), named(&found["limits"], "move-pages")) {
            (None, None) => {
                assert_eq!(
                    [&node["policy"], &node["pages_on_node_pct"]],
                    [&json!("strict"), &json!(100.0)]
                );
            }
            (mbind, move_pages) => {
                assert_eq!(node["policy"] == "first-touch", mbind.is_some());
                assert_eq!(node["pages_on_node_pct"].is_null(), move_pages.is_some());
            }
        }
    }
}

#[test]
fn json_keeps_the_keys_of_version_1() {
    let found = json("ulimit -v 4194304; $numapool check --json");
    assert_has_format(&found, include_str!("samples/check-1.json"));
}

#[test]
fn the_table_has_the_watermarks_and_each_limit_with_its_remedy() {
    let shown = text("ulimit -v 4194304; $numapool check --node $node --size 2M");
    assert!(shown.starts_with(&format!("Wrote 2 MiB on node {};", local_node())), "{shown}");
    for words in ["pinned  2 MiB  2 MiB", "RLIMIT_AS is 4 GiB", "ulimit -v"] {
        assert!(shown.contains(words), "{shown}");
    }
}

#[test]
fn a_cpu_mask_is_reported_when_it_leaves_out_a_cpu() {
    let topology = Topology::detect().unwrap();
    let cpu = topology.node(local_node()).unwrap().allowed_cpus().iter().next().unwrap();
    let found = json(&format!("taskset -c {cpu} $numapool check --json --node $node"));
    let online: usize = topology.nodes().iter().map(|node| node.cpus().len()).sum();
    assert_eq!(named(&found["limits"], "cpu-mask").is_some(), online > 1, "{found}");
}

#[test]
fn a_size_that_cannot_fit_fails_and_the_json_says_where() {
    let output = run("$numapool check --json --node $node --size 1024T");
    assert_eq!(output.status.code(), Some(1));
    let found: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (&found["nodes"], &found["failed"][0]["id"]),
        (&json!([]), &json!(local_node().get()))
    );
    let error = found["failed"][0]["error"].as_str().unwrap();
    assert!(error.contains("can never fit"), "{error}");
    assert_eq!(String::from_utf8_lossy(&output.stderr), format!("error: {error}\n"));
}

#[test]
fn a_closed_pipe_does_not_hide_a_failure() {
    for (size, status) in [("1M", 0), ("1024T", 1)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut check = Command::new(env!("CARGO_BIN_EXE_numapool"));
        let output = check.args(["check", "--json", "--size", size]).stdout(writer).output();
        assert_eq!(output.unwrap().status.code(), Some(status), "{size}");
    }
}

#[test]
fn bad_nodes_and_sizes_are_refused() {
    assert_refused("$numapool check --node $node,4000", 1, "node 4000 does not exist");
    assert_refused("$numapool check --node ''", 2, "at least one node");
    assert_refused("$numapool check --node 3-1", 2, "0,2-3");
    assert_refused("$numapool check --size 0", 2, "above zero");
    assert_refused("$numapool check --size lots", 2, "512M");
}

#[test]
fn the_address_space_is_a_limit_only_if_ulimit_says_so() {
    let is_set = run("ulimit -v").stdout != b"unlimited\n";
    let found = json("$numapool check --json");
    assert_eq!(named(&found["limits"], "address-space").is_some(), is_set, "{found}");
}
