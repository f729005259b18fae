//! Odd machines, through a fake kernel and a made-up sysfs.

mod devices;
mod gpus;
mod nodes;
mod tree;

use std::fmt::Debug;

use crate::testing::fake_kernel::FakeKernel;
use crate::types::{Error, ErrorKind, NodeId};

fn kernel(nodes: &[(u32, &str, usize)]) -> &'static FakeKernel {
    let kernel = FakeKernel::new(4096);
    kernel.set_nodes(nodes);
    kernel
}

fn id(number: u32) -> NodeId {
    NodeId::new(number)
}

#[track_caller]
fn assert_error(outcome: Result<impl Debug, Error>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
}
