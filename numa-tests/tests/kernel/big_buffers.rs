//! Replicated, interleaved, partitioned and huge buffers, and moves.

use numa_tests::Test;

pub fn tests() -> Vec<Test> {
    vec![]
}
