//! `numapool profile` on a stored profile from two nodes, and on what is no profile.

use crate::support::{assert_has_format, assert_refused, json, text};

/// Version 1 of our pprof files.
const SAMPLE: &str = "tests/cli/samples/heap-1.pb.gz";

fn sites(flags: &str) -> Vec<String> {
    let document = json(&format!("$numapool profile {SAMPLE} --json {flags}"));
    let sites = document["sites"].as_array().unwrap().iter();
    let describe = |site: &serde_json::Value| {
        let mib = site["live_bytes"].as_u64().unwrap() >> 20;
        format!("{} {} {mib}", site["function"].as_str().unwrap(), site["node"])
    };
    sites.map(describe).collect()
}

#[test]
fn the_stored_profile_is_read_and_filtered() {
    assert_eq!(sites(""), ["local_table 0 8", "strayed_table 0 8", "chosen_table 1 4"]);
    assert_eq!(sites("--node 1"), ["chosen_table 1 4"]);
    assert_eq!(sites("--account tenant-7"), ["local_table 0 8"]);
    assert_eq!(sites("--remote --top 1"), ["strayed_table 0 8"]);
    assert!(sites("--node 1 --account tenant-7").is_empty());
    assert!(sites(&format!("--since {SAMPLE}")).is_empty());
    let document = json(&format!("gunzip <{SAMPLE} | $numapool profile - --json"));
    assert_has_format(&document, include_str!("samples/profile-1.json"));
}

#[test]
fn the_table_has_a_column_for_each_node() {
    let table = text(&format!("$numapool profile {SAMPLE}"));
    let column = |heading, function| {
        let end_of = |line: &str, word: &str| line.rfind(word).map(|start| start + word.len());
        let line = |word| table.lines().find(|line| line.contains(word)).unwrap();
        end_of(line(heading), heading) == end_of(line(function), "MiB")
    };
    assert!(column("Node 0", "local_table") && column("Node 1", "chosen_table"), "{table}");
}

#[test]
fn each_node_has_its_own_colour_in_the_flame_graph() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("heap.SVG");
    assert_eq!(text(&format!("$numapool profile {SAMPLE} -o '{}'", path.display())), "");
    let svg = std::fs::read_to_string(path).unwrap();
    let is_blue = |frame: &str| {
        let colour = frame.split_once("fill=\"rgb(").unwrap().1.split([',', ')']);
        let colour: Vec<u8> = colour.take(3).map(|it| it.parse().unwrap()).collect();
        colour[2] > colour[0]
    };
    let mains: Vec<_> = svg.split("<title>main (").skip(1).map(is_blue).collect();
    assert!(mains == [true, false] || mains == [false, true], "{mains:?}");
}

#[test]
fn a_saved_selection_is_read_back_as_it_was_chosen() {
    let save = format!("$numapool profile {SAMPLE} --remote --node 0 -o /dev/stdout");
    let document = json(&format!("{save} | $numapool profile - --json"));
    assert_eq!(document["sites"].as_array().unwrap().len(), 1, "{document}");
    assert_eq!(document["sites"][0]["live_bytes"], 6 << 20);
}

#[test]
fn what_is_no_profile_is_refused_with_the_reason() {
    for (line, status, words) in [
        ("$numapool profile $$", 1, "takes no samples"),
        ("$numapool profile 4194305", 1, "no such process"),
        ("$numapool profile missing.pb.gz", 1, "cannot read missing.pb.gz"),
        ("$numapool profile Cargo.toml", 1, "not a usable profile"),
        ("$numapool profile /dev/zero", 1, "not a usable profile"),
        ("$numapool profile /dev/null", 1, "not a usable profile"),
        ("$numapool profile tests/cli/samples/log-1.jsonl", 1, "numapool report"),
        ("$numapool profile tests/cli/samples/profile-1.json", 1, "no stacks"),
        ("gzip </dev/zero | $numapool profile -", 1, "numapool did not write it"),
        ("head -c 300 SAMPLE | $numapool profile -", 1, "cut short"),
        ("$numapool profile SAMPLE -o SAMPLE", 1, "is being read"),
        ("$numapool profile SAMPLE -o heap.png", 2, ".svg"),
        ("$numapool profile SAMPLE --peak --remote", 2, "cannot be used with"),
    ] {
        assert_refused(&line.replace("SAMPLE", SAMPLE), status, words);
    }
}
