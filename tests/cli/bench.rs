//! `numapool bench`. Nothing here depends on how fast the machine is.

use std::fs;

use crate::support::{assert_has_format, assert_refused, json, local_node, named, run, text};

const SMALL: &str = "$numapool bench --quick --node $node --threads 1 --time 100ms";

#[test]
fn json_keeps_the_keys_of_version_1_and_every_figure_is_measured() {
    let found = json(&format!("{SMALL} --size 64K --json"));
    assert_has_format(&found, include_str!("samples/bench-1.json"));
    let [cell] = &found["cells"].as_array().unwrap()[..] else { panic!("{found}") };
    let node = local_node().get();
    assert!(cell["cpu_node"] == node && cell["memory_node"] == node, "{cell}");
    assert!(cell["threads"] == 1 && cell["buffer_bytes"] == 64 << 10, "{cell}");
    for key in ["latency_ns", "read_gbps", "write_gbps", "copy_gbps", "triad_gbps", "free_ns"] {
        assert!(cell[key].as_f64().unwrap() > 0.0, "{cell}");
    }
    let placed = &cell["pages_on_node_pct"];
    assert!(*placed == 100.0 || named(&found["notes"], "move-pages").is_some(), "{found}");
}

#[test]
fn the_table_names_its_units_and_warns_of_a_buffer_that_the_cache_holds() {
    let shown = text(&format!("{SMALL} --size 64K"));
    assert!(shown.starts_with("1 thread and 64 KiB per node"), "{shown}");
    assert!(shown.contains("Latency ns  Read GB/s  Write GB/s  Copy GB/s  Triad GB/s"), "{shown}");
    for section in ["Free ns", "All nodes at once", "Latency by size"] {
        assert!(shown.contains(section), "{shown}");
    }
    assert!(shown.contains("\ncache ") || shown.contains("\nemulated "), "{shown}");
}

#[test]
fn a_buffer_that_does_not_fit_shrinks() {
    let found = json(&format!("ulimit -v 131072; {SMALL} --size 1G --only read --json"));
    assert!(found["cells"][0]["buffer_bytes"].as_u64().unwrap() < 128 << 20, "{found}");
    assert!(named(&found["notes"], "shrunk").is_some(), "{found}");
}

#[test]
fn only_the_chosen_measurements_are_made() {
    let found = json(&format!("{SMALL} --size 16K --only Write,sizes --json"));
    let cell = &found["cells"][0];
    assert!(cell["write_gbps"].is_f64() && cell["read_gbps"].is_null(), "{cell}");
    let sizes: Vec<_> = cell["sizes"].as_array().unwrap().iter().map(|it| &it["bytes"]).collect();
    assert_eq!(sizes, [4096, 8192, 16384]);
    assert!(found["together"].is_null(), "{found}");
}

#[test]
fn a_time_too_short_for_the_samples_has_a_note() {
    let found = json("$numapool bench --node $node --only free --time 1ms --json");
    assert!(named(&found["notes"], "time").is_some(), "{found}");
}

#[test]
fn what_needs_two_cpus_is_left_out_with_a_note_where_there_is_one() {
    let topology = numapool::Topology::detect().unwrap();
    let cpu = topology.node(local_node()).unwrap().allowed_cpus().iter().next().unwrap();
    let shown = text(&format!("taskset -c {cpu} {SMALL} --only bounce,foreign-free,loaded"));
    assert!(shown.starts_with("Nothing could be measured."), "{shown}");
    assert!(shown.contains("\none-cpu "), "{shown}");
}

#[test]
fn the_drawing_has_the_figures_and_notes_of_the_same_run() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("map.svg");
    let found = json(&format!("{SMALL} --size 64K --json --svg '{}'", path.display()));
    let svg = fs::read_to_string(path).unwrap();
    let (_, hint) = svg.split_once("<title>Read GB/s, node ").expect(&svg);
    let drawn = hint.split([':', ',']).nth(1).unwrap().trim_start_matches([' ', '~']);
    let read = found["cells"][0]["read_gbps"].as_f64().unwrap();
    assert!((drawn.parse::<f64>().unwrap() - read).abs() <= 0.005 * read.max(1.01), "{svg}");
    for note in found["notes"].as_array().unwrap() {
        assert!(svg.contains(&format!(">{}", note["name"].as_str().unwrap())), "{svg}");
    }
    // The feature brings the parser.
    #[cfg(feature = "hwloc")]
    assert!(roxmltree::Document::parse(&svg).unwrap().root_element().has_tag_name("svg"));
}

#[test]
fn a_run_that_fails_leaves_the_drawings_path_as_it_was() {
    let directory = tempfile::tempdir().unwrap();
    let [old, new] = ["old.svg", "new.svg"].map(|name| directory.path().join(name));
    fs::write(&old, "kept").unwrap();
    for path in [&old, &new] {
        let line = format!("$numapool bench --node 4000 --svg '{}'", path.display());
        assert_refused(&line, 1, "does not exist");
    }
    assert!(fs::read_to_string(old).unwrap() == "kept" && !new.exists());
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let line = format!("{SMALL} --size 64K --only read").replace("$numapool", "'$0'");
    let output = run(&format!("TERM=xterm script -qec \"{line}\" /dev/null"));
    let shown = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && shown.contains("Measuring ["), "{output:?}");
}

#[test]
fn bad_settings_are_refused() {
    assert_refused("$numapool bench --node 4000", 1, "node 4000 does not exist");
    assert_refused("$numapool bench --threads 1 --size 512", 1, "at least 1 KiB");
    assert_refused("$numapool bench --threads 0", 2, "threads from 1 up");
    assert_refused("$numapool bench --time soon", 2, "such as 500ms");
    assert_refused("$numapool bench --time 25h", 1, "at most a day");
    assert_refused("$numapool bench --only speed", 2, "latency, read");
    assert_refused("$numapool bench --svg /dev/null/map.svg", 1, "cannot write /dev/null/map.svg");
}
