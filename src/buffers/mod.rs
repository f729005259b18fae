//! Safe owners of memory, and the question of where memory really is.

mod placement;
pub mod staging;
#[allow(unsafe_code)]
mod typed;

pub use placement::Placement;
pub use typed::Buffer;
