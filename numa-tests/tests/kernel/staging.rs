//! Staging pools: their placement, their registration and the memlock limit.

use numa_tests::Test;

pub fn tests() -> Vec<Test> {
    vec![]
}
