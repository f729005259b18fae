//! Safe owners of memory, and the question of where memory really is.

mod backing;
mod big;
mod builder;
mod crew;
#[allow(unsafe_code)]
mod elements;
mod file;
mod interleaved;
mod nearest;
mod order;
mod partitioned;
mod placement;
mod replicated;
mod shape;
mod shared;
pub mod staging;
#[allow(unsafe_code)]
mod typed;

pub use backing::{Backing, Pages};
pub use big::BigBuffer;
pub use builder::BigBufferBuilder;
pub use interleaved::Interleaved;
pub use partitioned::{NodePart, Partitioned};
pub use placement::Placement;
pub use replicated::Replicated;
pub use shared::{SharedReplicas, SharedReplicasBuilder};
pub use typed::Buffer;

use crate::pool::Pool;
use crate::types::{Error, ErrorKind};

/// For a move out of `pool`. A device may still be using the addresses that visitors gave it.
fn require_unregistered(pool: &Pool) -> Result<(), Error> {
    if !pool.source().is_visited() {
        return Ok(());
    }
    let message = format!(
        "cannot move a buffer off node {}: visitors have registered its memory; make a buffer on \
         the other node and copy into it",
        pool.node()
    );
    Err(Error::new(ErrorKind::Registered, message))
}
