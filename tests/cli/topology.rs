//! `numapool topology`, and what all subcommands share, through the real binary.

use std::fs::{self, File};
use std::process::{Command, Output};

use serde_json::{Value, json};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/topology_samples/two_sockets.xml");

fn topology(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_numapool"));
    command.arg("topology").args(arguments);
    command
}

fn output(command: &mut Command) -> Output {
    command.output().expect("the binary starts")
}

#[track_caller]
fn stdout(command: &mut Command) -> String {
    let output = output(command);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).expect("UTF-8")
}

fn shown(xml: &str) -> String {
    let file = tempfile::NamedTempFile::new().expect("a scratch file");
    fs::write(&file, xml).expect("a scratch file");
    stdout(topology(&["--xml"]).arg(file.path()))
}

/// A machine with one CPU on each node.
fn machine_of(nodes: usize) -> String {
    let mask = |cpus: std::ops::Range<usize>| {
        let bits: u128 = cpus.map(|cpu| 1 << cpu).sum();
        [96, 64, 32, 0].map(|shift| format!("{:#x}", (bits >> shift) as u32)).join(",")
    };
    let package = |id: usize| {
        let cpus = mask(id..id + 1);
        format!(
            "<object type='Package' cpuset='{cpus}'>\
             <object type='NUMANode' os_index='{id}' local_memory='1073741824'/>\
             <object type='PU' os_index='{id}' cpuset='{cpus}'/></object>"
        )
    };
    let distance =
        |cell: usize| format!("{} ", 10 + (cell / nodes).abs_diff(cell % nodes) % 3 * 50);
    format!(
        "<topology version='2.0'><object type='Machine' cpuset='{}'>{}</object>\
         <distances2 type='NUMANode' kind='5'><indexes>{}</indexes><u64values>{}</u64values>\
         </distances2></topology>",
        mask(0..nodes),
        (0..nodes).map(package).collect::<String>(),
        (0..nodes).map(|id| format!("{id} ")).collect::<String>(),
        (0..nodes * nodes).map(distance).collect::<String>(),
    )
}

#[test]
fn tables_show_nodes_distances_and_devices() {
    let expected = "\
4 nodes, 3 CPUs, 7.5 GiB of memory

Node   Memory  Cache  CPUs
   0    4 GiB         none
   1    1 GiB  8 MiB  0-1
   3  512 MiB         none
   5    2 GiB         2

Distance   0   1   3   5
       0  10  40  42  41
       1  40  10  23  21
       3  42  23  10  13
       5  41  21  13  10

Device            Node  Kind     Names
0000:01:00.0         1  network  eth0
0000:81:00.0         5  gpu      gpu:0
0000:f0:00.0   unknown  network  eth1
10000:01:00.0        5  storage  nvme0n1
--all adds 1 other PCI function
";
    assert_eq!(stdout(&mut topology(&["--xml", SAMPLE])), expected);
    assert!(stdout(&mut topology(&["--xml", SAMPLE, "--all"])).contains("display"));
}

#[test]
fn json_has_its_fixed_keys() {
    let json: Value = stdout(&mut topology(&["--json", "--xml", SAMPLE])).parse().unwrap();
    let (node, device) = (&json["nodes"][1], &json["devices"][3]);
    assert_eq!(json["version"], 1);
    assert_eq!(
        json!([node["id"], node["cpus"], node["memory_bytes"]]),
        json!([1, [0, 1], 1 << 30])
    );
    assert_eq!(node["distances"], json!([40, 10, 23, 21]));
    assert_eq!(json!([device["pci"], device["names"]]), json!(["0000:f0:00.0", ["eth1"]]));
    assert_eq!(device.get("node"), Some(&Value::Null));
    assert_eq!(json["devices"][2]["gpu"], 0);
}

#[test]
fn machines_of_any_size_fit_80_columns() {
    for nodes in [1, 2, 16, 17, 70] {
        let text = shown(&machine_of(nodes));
        assert!(text.starts_with(&format!("{nodes} node")), "{text}");
        assert_eq!(text.contains("Distance"), nodes > 1, "{text}");
        assert!(text.lines().all(|line| line.len() <= 80), "{text}");
    }
}

#[test]
fn hwloc_variables_do_not_replace_the_machine() {
    for arguments in [&["--json"][..], &["--json", "--xml", SAMPLE]] {
        let real = stdout(&mut topology(arguments));
        for (name, value) in [("HWLOC_XMLFILE", SAMPLE), ("HWLOC_SYNTHETIC", "numa:4 l3:1 pu:2")] {
            let mut command = topology(arguments);
            let json: Value =
                stdout(command.env(name, value).env("HWLOC_THISSYSTEM", "1")).parse().unwrap();
            assert_eq!(json["nodes"], real.parse::<Value>().unwrap()["nodes"], "{name}");
        }
    }
}

#[test]
fn foreign_text_cannot_steer_the_terminal() {
    let text = shown(&fs::read_to_string(SAMPLE).unwrap().replace("eth0", "a&#x9b;2J&#x202e;&lt;"));
    assert!(text.contains("a\u{fffd}2J\\u{202e}<"), "{text}");
    let failed = output(&mut topology(&["--xml", "\x1b[2Jabsent"]));
    assert!(!failed.stderr.contains(&0x1b), "{failed:?}");
}

#[test]
fn failure_is_status_1_and_bad_usage_status_2() {
    for (arguments, status, words) in
        [(["--xml", "absent"], 1, "No such file"), (["--no", "x"], 2, "--no")]
    {
        let output = output(&mut topology(&arguments));
        assert_eq!(output.status.code(), Some(status));
        assert!(output.stdout.is_empty());
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
    }
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(stdout(topology(&[]).stdout(writer)), "");

    let full = output(topology(&[]).stdout(File::create("/dev/full").unwrap()));
    assert_eq!(full.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&full.stderr).contains("cannot write"), "{full:?}");
}
