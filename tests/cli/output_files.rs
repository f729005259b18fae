//! The files that `report` and `bench` write.

use std::fs;

use crate::support::run;

/// Runs a script beside a good `log` and a damaged `bad`, and returns what it printed.
#[track_caller]
fn printed(script: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let log = include_str!("samples/log-1.jsonl");
    fs::write(directory.path().join("log"), log).unwrap();
    fs::write(directory.path().join("bad"), log.replace("\"weights\"}", "")).unwrap();
    let output = run(&format!("set -e; cd '{}'; {script}", directory.path().display()));
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

const WRITERS: [(&str, &str); 3] = [
    ("$numapool report log --html", "<!doctype html"),
    ("$numapool report log --trace", "{\"traceevents\""),
    ("$numapool bench --node $node --only read --size 64K --time 50ms --svg", "<svg"),
];

#[test]
fn a_failed_report_keeps_old_files_and_leaves_no_new_one() {
    for flags in [
        "bad --html old --trace new",
        "bad --html new --trace old",
        "log --html old --trace missing/new",
        "log --html old --trace ./old",
        "log --html new --trace ./new",
        "log --html old --trace log",
        "- --html log <log",
        "log --html -",
        "log --html new/",
    ] {
        let script = format!("echo kept >old; $numapool report {flags} || echo $?; cat old; ls -A");
        assert_eq!(printed(&script), "1\nkept\nbad\nlog\nold\n", "{flags}");
    }
}

#[test]
fn a_write_that_stops_short_keeps_the_old_file() {
    for (writer, _) in WRITERS {
        let limited = format!("(trap '' XFSZ; ulimit -f 1; {writer} old 2>&1 || true)");
        let script = format!("echo kept >old; {limited} | grep -c 'cannot write'; cat old; ls -A");
        assert_eq!(printed(&script), "1\nkept\nbad\nlog\nold\n", "{writer}");
    }
}

#[test]
fn links_pipes_and_descriptors_are_written_through() {
    for (writer, start) in WRITERS {
        for script in [
            "mkdir d; echo old >d/f; ln -s d/f link; WRITE link >/dev/null; test -L link; cat d/f",
            "mkdir d; ln -s f d/link; WRITE d/link >/dev/null; test -L d/link; cat d/f",
            "seq 99999 >f; ln f twin; WRITE twin >/dev/null; ! grep -x 99999 f && cat f",
            "mkfifo pipe; cat pipe & WRITE pipe >/dev/null; wait; test -p pipe",
            "WRITE /dev/stdout | cat",
            "WRITE /dev/stdout >f; cat f",
            "touch f; exec 4<f; WRITE /dev/fd/3 3>f >/dev/null; cat <&4",
        ] {
            let written = printed(&script.replace("WRITE", writer)).to_lowercase();
            assert!(written.starts_with(start), "{writer}: {script}: {written:.200}");
        }
    }
}

#[test]
fn a_new_report_is_private_and_an_old_one_keeps_its_mode() {
    let script = "touch old; chmod 664 old; $numapool report log --html old --trace new >/dev/null";
    assert_eq!(printed(&format!("{script}; stat -c %a old new")), "664\n600\n");
}
