//! The arguments of `stat`, `top` and `where`.

use crate::support::{assert_refused, json, run};

#[test]
fn a_process_id_may_be_padded_as_ps_prints_it_and_a_name_is_explained() {
    assert!(json("$numapool where \"  $$\" --json")["pid"].is_u64());
    for command in ["stat", "top", "where"] {
        assert_refused(&format!("$numapool {command} python3"), 2, "process's number");
    }
}

#[test]
fn top_takes_times_as_bench_does() {
    for time in ["0.1", "0.1s", "100ms"] {
        assert!(run(&format!("$numapool top --interval {time}")).status.success(), "{time}");
    }
    for time in ["10ms", "2h", "soon"] {
        assert_refused(&format!("$numapool top --interval {time}"), 2, "such as 2 or 500ms");
    }
}
