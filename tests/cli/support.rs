//! Runs the binary and reads what it prints.

use std::process::{Command, Output};

use numapool::{NodeId, Topology};
use serde_json::Value;

/// Runs `line` in a shell, where `$numapool` is the binary and `$node` is [`local_node`].
pub fn run(line: &str) -> Output {
    Command::new("sh")
        .args(["-c", &line.replace("$numapool", "\"$0\""), env!("CARGO_BIN_EXE_numapool")])
        .env("node", local_node().to_string())
        .output()
        .expect("the shell starts")
}

/// A node whose CPUs and memory may both be used.
pub fn local_node() -> NodeId {
    let topology = Topology::detect().expect("a readable machine");
    let both = topology.worker_nodes().intersection(&topology.memory_nodes());
    both.iter().next().expect("a node with CPUs and memory")
}

/// The output of a run that succeeds with nothing on stderr, and fits a plain terminal.
#[track_caller]
pub fn text(line: &str) -> String {
    let text = stdout(line);
    assert!(text.lines().all(|it| it.len() <= 80) && !text.contains('\x1b'), "{text}");
    text
}

#[track_caller]
pub fn json(line: &str) -> Value {
    serde_json::from_str(&stdout(line)).expect("JSON")
}

#[track_caller]
fn stdout(line: &str) -> String {
    let output = run(line);
    assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    String::from_utf8(output.stdout).expect("UTF-8")
}

#[track_caller]
pub fn assert_refused(line: &str, status: i32, words: &str) {
    let output = run(line);
    assert_eq!(output.status.code(), Some(status), "{line}: {output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{line}: {output:?}");
}

/// The element of `list` with this `name`.
pub fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    list.as_array().expect("a list").iter().find(|it| it["name"] == name)
}

/// Fails unless `actual` has every key of a sample that was stored for this version of the format,
/// each with a value of the same type. New keys are allowed.
#[track_caller]
pub fn assert_has_format(actual: &Value, sample: &str) {
    let sample: Value = serde_json::from_str(sample).expect("a JSON sample");
    assert_eq!(actual["version"], sample["version"]);
    assert_same_shape(actual, &sample, "");
}

fn assert_same_shape(actual: &Value, sample: &Value, path: &str) {
    match (actual, sample) {
        (Value::Object(actual), Value::Object(sample)) => {
            for (key, sample) in sample {
                let path = format!("{path}.{key}");
                let actual = actual.get(key).unwrap_or_else(|| panic!("{path} is gone"));
                assert_same_shape(actual, sample, &path);
            }
        }
        (Value::Array(actual), Value::Array(sample)) => {
            let Some(sample) = sample.first() else { return };
            assert!(!actual.is_empty(), "{path} is empty");
            actual.iter().for_each(|it| assert_same_shape(it, sample, path));
        }
        (Value::Number(it), Value::Number(sample)) if it.is_f64() == sample.is_f64() => {}
        (Value::String(_), Value::String(_)) | (Value::Bool(_), Value::Bool(_)) => {}
        (Value::Null, Value::Null) => {}
        (Value::Null, _) if path.ends_with(".pages_on_node_pct") => {}
        _ => panic!("{path} is {actual}, but was like {sample}"),
    }
}
