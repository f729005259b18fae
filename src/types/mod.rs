//! The words every layer shares: ids, sets, sizes, errors, events and the `Allocator` trait.

mod alloc_error;
#[allow(unsafe_code)]
mod allocator;
mod error;
mod events;
mod id_list;
mod ids;
mod policy;
mod size;
mod user_code;

pub use alloc_error::{AllocError, Cause};
pub(crate) use alloc_error::{HasCause, PoolFigures, Refusal};
pub use allocator::Allocator;
pub(crate) use allocator::{empty_block, move_block};
pub use error::{Error, ErrorKind};
pub use events::{Pressure, PressureLevel, Region};
pub(crate) use id_list::IdListParser;
pub use ids::{CpuSet, NodeId, NodeSet};
pub use policy::Policy;
pub(crate) use size::decimal;
pub use size::{Amount, ByteSize};
pub(crate) use user_code::call_user;

pub(crate) const KIB: usize = 1 << 10;
pub(crate) const MIB: usize = 1 << 20;
pub(crate) const GIB: usize = 1 << 30;
