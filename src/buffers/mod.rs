//! Safe owners of memory, and the question of where memory really is.

mod placement;
#[allow(unsafe_code)]
mod typed;

pub use placement::Placement;
pub use typed::Buffer;
