//! `numapool bench` on several nodes. Emulated timings mean nothing, so they need only be there.

use numa_tests::Machine::{OddNodes, TwoNodes};
use numa_tests::guest::Cgroup;
use numa_tests::{MIB, NUMAPOOL, Test, nodes, sys};
use serde_json::{Value, json};

use crate::cli::{document, numapool};

const BRIEF: &str = "bench --quick --time 100ms";

pub fn tests() -> Vec<Test> {
    let tests = [
        Test::guest_only(bench_covers_every_pair_of_cpu_and_memory_node, &[TwoNodes, OddNodes]),
        Test::guest_only(bench_shows_a_matrix_and_disowns_emulated_figures, &[TwoNodes]),
        Test::guest_only(bench_shrinks_its_buffers_to_a_small_node_and_cgroup, &[OddNodes]),
        Test::guest_only(bench_says_that_placement_is_unknown_under_dockers_filter, &[OddNodes]),
    ];
    tests.map(|test| test.with(NUMAPOOL)).into()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

fn pairs(cells: &Value) -> Vec<[u32; 2]> {
    let pair =
        |cell: &Value| ["cpu_node", "memory_node"].map(|it| cell[it].as_u64().unwrap() as u32);
    list(cells).iter().map(pair).collect()
}

fn has_note(report: &Value, name: &str) -> bool {
    list(&report["notes"]).iter().any(|note| note["name"] == name)
}

fn is_measured(figure: &Value) -> bool {
    figure.as_f64().is_some_and(|it| it > 0.0)
}

fn bench_covers_every_pair_of_cpu_and_memory_node() {
    const BANDWIDTHS: [&str; 4] = ["read_gbps", "write_gbps", "copy_gbps", "triad_gbps"];
    let report = document(&format!("{BRIEF} --size 1M"));
    let row = |cpus| nodes::with_memory().into_iter().map(move |memory| [cpus, memory]);
    let expected: Vec<_> = nodes::with_cpus().into_iter().flat_map(row).collect();
    assert_eq!(pairs(&report["cells"]), expected);

    for (cell, [cpus, memory]) in list(&report["cells"]).iter().zip(expected) {
        assert_eq!(cell["pages_on_node_pct"], 100.0, "{cell}");
        assert_eq!(cell["threads"], nodes::cpus_of(cpus).len(), "{cell}");
        for key in BANDWIDTHS.into_iter().chain(["latency_ns", "free_ns"]) {
            assert!(is_measured(&cell[key]), "{key}: {cell}");
        }
        let has_partner = nodes::cpus_of(memory).len() > usize::from(cpus == memory);
        for key in ["bounce_ns", "foreign_free_ns"] {
            assert_eq!(is_measured(&cell[key]), has_partner, "{key}: {cell}");
        }
        let loaded = list(&cell["loaded"]);
        assert_eq!(loaded.is_empty(), nodes::cpus_of(cpus).len() == 1, "{cell}");
        assert!(loaded.iter().all(|point| is_measured(&point["latency_ns"])), "{cell}");
        assert!(loaded.iter().skip(1).all(|point| is_measured(&point["load_gbps"])), "{cell}");
    }

    let together = &report["together"];
    let nearest = |cpus| row(cpus).min_by_key(|&[from, to]| nodes::distance(from, to)).unwrap();
    let expected: Vec<_> = nodes::with_cpus().into_iter().map(nearest).collect();
    assert_eq!(pairs(&together["cells"]), expected);
    let cells = list(&together["cells"]);
    assert!(cells.iter().all(|cell| cell["pages_on_node_pct"] == 100.0), "{together}");
    for key in BANDWIDTHS {
        let mean = |of: &Value| of["mean"][key].as_f64().unwrap();
        let sum: f64 = cells.iter().map(mean).sum();
        assert!((sum / mean(together) - 1.0).abs() < 1e-6, "{key}: {together}");
    }
}

fn bench_shows_a_matrix_and_disowns_emulated_figures() {
    let output = numapool(&format!("{BRIEF} --size 1M --only latency --svg /tmp/traffic.svg"));
    assert!(output.status.success(), "{output:?}");
    let shown = String::from_utf8(output.stdout).unwrap();
    let drawn = std::fs::read_to_string("/tmp/traffic.svg").unwrap();
    let rows = shown.lines().skip_while(|line| !line.starts_with(r"CPUs \ memory")).skip(1);
    let spreads: Vec<_> = rows.take(2).map(|row| row.matches("%)").count()).collect();
    assert_eq!(spreads, [2, 2], "{shown}");
    assert_eq!(drawn.matches("<title>Latency ns, node ").count(), 4, "{drawn}");
    for output in [shown, drawn] {
        assert!(output.contains("emulated: the figures below are not timings"), "{output}");
    }
}

fn bench_shrinks_its_buffers_to_a_small_node_and_cgroup() {
    let sizes = |arguments: &str| {
        let report = document(&format!("{BRIEF} --size 300M {arguments}"));
        assert!(has_note(&report, "shrunk") && !has_note(&report, "skipped"), "{report}");
        let together = report["together"]["cells"].as_array().into_iter().flatten();
        let size = |cell: &Value| {
            assert_eq!(cell["pages_on_node_pct"], 100.0, "{cell}");
            cell["buffer_bytes"].as_u64().unwrap() as usize
        };
        list(&report["cells"]).iter().chain(together).map(size).collect::<Vec<_>>()
    };
    let [size] = sizes("--node 2 --only read")[..] else { panic!("one pair") };
    assert!((16 * MIB..nodes::meminfo(2, "MemTotal")).contains(&size), "{size}");

    Cgroup::new("small").set("memory.max", "64M").enter();
    let all = sizes("--only read,together");
    assert!(all.len() == 9 + 3 && all.iter().all(|it| (MIB..64 * MIB).contains(it)), "{all:?}");
}

fn bench_says_that_placement_is_unknown_under_dockers_filter() {
    sys::deny_calls(sys::DENIED_BY_DOCKER, libc::EPERM);
    let report = document(&format!("{BRIEF} --size 1M --only read,free"));
    assert!(has_note(&report, "mbind") && has_note(&report, "move-pages"), "{report}");
    let cells = list(&report["cells"]);
    assert!(!cells.is_empty(), "{report}");
    for cell in cells {
        assert_eq!(cell.get("pages_on_node_pct"), Some(&json!(null)), "{cell}");
        assert!(is_measured(&cell["read_gbps"]), "{cell}");
    }
}
