//! `numapool report`, on a stored log of version 1 and on damaged copies of it.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{assert_refused, json, run, text};

const SAMPLE: &str = include_str!("samples/log-1.jsonl");

/// A directory that holds the log, and the command that reads it there.
fn report_on(log: impl AsRef<[u8]>) -> (TempDir, String) {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("log"), log).unwrap();
    let command = format!("cd '{}' && $numapool report log", directory.path().display());
    (directory, command)
}

fn summary(log: &str) -> Value {
    let (_directory, command) = report_on(log);
    json(&format!("{command} --json 2>/dev/null"))
}

fn columns(rows: &Value, keys: &[&str]) -> Value {
    let row = |row: &Value| keys.iter().map(|key| row[key].clone()).collect::<Value>();
    rows.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn the_stored_log_gives_the_figures_worked_out_by_hand() {
    let report = summary(SAMPLE);
    assert_eq!(
        columns(&report["nodes"], &["id", "peak_bytes", "live_bytes", "waits", "spills"]),
        json!([[0, 73728, 24576, 1, 1], [1, 49152, 0, 0, 0], [null, 16777216, 16777216, 0, 0]])
    );
    let held = |list| columns(&report["nodes"][0][list], &["operation", "bytes", "blocks"]);
    assert_eq!(held("at_peak"), json!([["matmul", 65536, 1], ["weights", 8192, 1]]));
    assert_eq!(held("never_freed"), json!([["softmax", 16384, 1], ["weights", 8192, 1]]));
    assert_eq!(
        columns(&report["steps"], &["id", "handle", "peak_bytes"]),
        json!([
            [-6, "unknown", 16777216],
            [1, "batch \"1\"\n\x1b[2J", 114688],
            [2, "batch 2", 16384],
            [-2, "kernel construction", 8192]
        ])
    );
    let deferred = columns(&report["unmatched_deferred_frees"], &["ns", "bytes"]);
    assert_eq!(deferred, json!([[14000, 16384]]));
    let routes = columns(&report["cross_node_frees"], &["node", "thread_node", "bytes"]);
    assert_eq!(routes, json!([[0, 1, 65536]]));
    assert_eq!(
        columns(&report["failures"], &["cause", "operation"]),
        json!([["limit", "softmax"]])
    );
    assert_eq!([&report["frees_of_unknown_blocks"], &report["warnings"]], [&json!(1), &json!([])]);
}

#[test]
fn names_cannot_steer_the_terminal() {
    let (_directory, command) = report_on(SAMPLE.replace('é', "e"));
    assert!(text(&command).contains(r#"batch "1"\n\u{1b}[2J"#));
}

#[test]
fn line_ends_marks_blank_lines_and_later_additions_make_no_difference() {
    for variant in [
        SAMPLE.replace('\n', "\r\n"),
        format!("\u{feff}{SAMPLE}"),
        format!("\n{}", SAMPLE.replace('\n', "\n \r\n\n")),
        SAMPLE.trim_end().to_owned(),
        SAMPLE.replace("\"ns\"", "\"new\":[1],\"ns\"").replace("\"grow\"", "\"new\""),
    ] {
        assert_eq!(summary(&variant), summary(SAMPLE));
    }
}

#[test]
fn a_log_is_read_up_to_a_cut() {
    let in_a_letter = SAMPLE.find('é').unwrap() + 1;
    for (cut, ending) in [(in_a_letter, ""), (in_a_letter - 9, "\r\n"), (in_a_letter + 2, "")] {
        let (_directory, command) =
            report_on([&SAMPLE.as_bytes()[..cut], ending.as_bytes()].concat());
        let output = run(&format!("{command} --json"));
        assert!(
            String::from_utf8_lossy(&output.stderr).contains("line 9 is cut off"),
            "{output:?}"
        );
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(columns(&report["nodes"], &["peak_bytes"]), json!([[73728]]));
    }
}

#[test]
fn bad_logs_are_refused_with_the_cause_and_the_line() {
    for (log, words) in [
        (SAMPLE.replace("\"version\":1", "\"version\":2"), "line 1: the log has version 2"),
        (SAMPLE.replace("weights", &"w".repeat(70_000)), "line 4: the line is longer than 64 KiB"),
        (SAMPLE.replace("\"bytes\":8192,", ""), "line 4: missing field `bytes`"),
        (SAMPLE.replace("\"weights\"}", ""), "line 4: EOF"),
        ("a,b\n".to_owned(), "line 1: this is not the first line of a memory log"),
        (SAMPLE.replace('\n', "\r"), "line 1: the lines end in CR alone"),
        (String::new(), "empty"),
    ] {
        assert_refused(&report_on(log).1, 1, words);
    }
    assert_refused("$numapool report /dev/zero", 1, "longer than 64 KiB");
    let (_directory, command) = report_on(SAMPLE);
    assert_refused(&format!("{command} --html ./log"), 1, "the log itself");
}

#[test]
fn the_advice_on_joined_logs_gives_back_each_log() {
    let second = SAMPLE.replace("8192", "4096");
    let cut = &SAMPLE[..SAMPLE.find("weights").unwrap()];
    for first in [SAMPLE, SAMPLE.trim_end(), cut, &SAMPLE.replace('\n', "\r\n")] {
        let (directory, command) = report_on([first, &second].concat());
        assert_refused(&command, 1, "a second log starts here");
        let message = String::from_utf8(run(&command).stderr).unwrap();
        let advice: Vec<_> = message.split('`').skip(1).step_by(2).collect();
        assert_eq!(advice.len(), 2, "{message}");
        for (line, log) in advice.into_iter().zip([first, &second]) {
            let path = format!("'{}/log'", directory.path().display());
            let line = line.replace("numapool", "$numapool").replace("LOG", &path);
            assert_eq!(json(&format!("{line} --json 2>/dev/null")), summary(log));
        }
    }
}

#[test]
fn logs_joined_without_the_second_header_do_not_pass_for_one() {
    let events = SAMPLE.split_once('\n').unwrap().1;
    assert_refused(&report_on([SAMPLE, events].concat()).1, 1, "the log has ended");
    let unfinished = &SAMPLE[..=SAMPLE.trim_end().rfind('\n').unwrap()];
    let warnings = &summary(&[unfinished, events].concat())["warnings"];
    assert!(warnings[0].as_str().unwrap().starts_with("time goes back"), "{warnings}");
}

#[test]
fn the_highest_steps_survive_among_very_many() {
    let mut log = SAMPLE.lines().next().unwrap().to_owned() + "\n";
    for step in 1..110_000 {
        let bytes = if step == 7 { 4096 } else { 16 };
        let common = format!(r#""ns":{step},"thread":1,"node":0,"step":{step},"address":16"#);
        log += &format!("{{\"event\":\"allocate\",{common},\"bytes\":{bytes}}}\n");
    }
    let steps = &summary(&log)["steps"];
    assert_eq!([&steps[0]["id"], &steps[0]["peak_bytes"]], [7, 4096]);
    assert_eq!(steps.as_array().unwrap().len(), 1000);
}

#[test]
fn the_trace_has_counters_marks_and_waits() {
    let (_directory, command) = report_on(SAMPLE);
    let trace = json(&format!("{command} --trace trace >/dev/null && cat trace"));
    let events = trace["traceEvents"].as_array().unwrap();
    let named = |name: &'static str| events.iter().filter(move |it| it["name"] == name);
    let live = named("Node 0").map(|it| it["args"]["live bytes"].as_u64().unwrap());
    assert_eq!(live.max(), Some(73728));
    let wait = named("wait: softmax").next().unwrap();
    assert_eq!(json!([wait["ph"], wait["ts"], wait["dur"]]), json!(["X", 14.1, 0.9]));
    assert_eq!(named("tensor: matmul").next().unwrap()["args"]["shape"], json!([128, 128]));
}
