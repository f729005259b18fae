//! `numapool bench`. Nothing here depends on how fast the machine is.

use crate::support::{assert_has_format, assert_refused, json, local_node, named, text};

const SMALL: &str = "$numapool bench --quick --node $node --threads 1";

#[test]
fn json_keeps_the_keys_of_version_1_and_every_figure_is_measured() {
    let found = json(&format!("{SMALL} --size 64K --json"));
    assert_has_format(&found, include_str!("samples/bench-1.json"));
    let [cell] = &found["cells"].as_array().unwrap()[..] else { panic!("{found}") };
    let node = local_node().get();
    assert!(cell["cpu_node"] == node && cell["memory_node"] == node, "{cell}");
    assert!(cell["threads"] == 1 && cell["buffer_bytes"] == 64 << 10, "{cell}");
    for key in ["latency_ns", "read_gbps", "write_gbps", "copy_gbps"] {
        assert!(cell[key].as_f64().unwrap() > 0.0, "{cell}");
    }
    let placed = &cell["pages_on_node_pct"];
    assert!(*placed == 100.0 || named(&found["notes"], "move-pages").is_some(), "{found}");
}

#[test]
fn the_table_names_its_units_and_warns_of_a_buffer_that_the_cache_holds() {
    let shown = text(&format!("{SMALL} --size 64K"));
    assert!(shown.starts_with("1 thread and 64 KiB per node"), "{shown}");
    assert!(shown.contains("Latency ns  Read GB/s  Write GB/s  Copy GB/s"), "{shown}");
    assert!(shown.contains("\ncache ") || shown.contains("\nemulated "), "{shown}");
}

#[test]
fn a_buffer_that_does_not_fit_shrinks() {
    let found = json(&format!("ulimit -v 131072; {SMALL} --size 1G --json"));
    assert!(found["cells"][0]["buffer_bytes"].as_u64().unwrap() < 128 << 20, "{found}");
    assert!(named(&found["notes"], "shrunk").is_some(), "{found}");
}

#[test]
fn bad_settings_are_refused() {
    assert_refused("$numapool bench --node 4000", 1, "node 4000 does not exist");
    assert_refused("$numapool bench --threads 1 --size 512", 1, "at least 1 KiB");
    assert_refused("$numapool bench --threads 0", 2, "--threads");
}
