//! Every subcommand and flag of the release is still understood.

use crate::support::{assert_refused, run};

/// The arguments before `--help` are parsed, and nothing is run.
#[test]
fn released_command_lines_still_parse() {
    for line in include_str!("../released/commands.txt").lines().chain(["--version"]) {
        let output = run(&format!("$numapool {line} --help"));
        assert!(output.status.success(), "{line}: {output:?}");
    }
}

#[test]
fn help_hides_no_lost_subcommand_flag_or_value() {
    for line in ["lost", "run --lost", "check --strict 1", "bench --only lost", "completions lost"]
    {
        assert_refused(&format!("$numapool {line} --help"), 2, "error");
    }
}
