#[allow(unsafe_code)]
mod stacks;
#[path = "../../../tests/api/conformance/suite/mod.rs"]
mod suite;
mod wake_up_model;

// What the suite asks of the module that includes it.
use super::Stats;
use crate::types::{AllocError, Allocator, Cause};
