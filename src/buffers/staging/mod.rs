//! Memory near a device, registered with it once and then reused.
//!
//! A [`StagingPool`] places regions on the device's node, shows each to a [`Visitor`], and cuts
//! them into [`StagedBuffer`]s. Every buffer carries the token that the visitor returned for its
//! region.
//!
//! ```
//! use numapool::ProcessState;
//! use numapool::staging::StagingPool;
//!
//! let state = ProcessState::new()?;
//! # state.register("eth0", state.local_pool()?.node())?;
//! // `Mlock`, `FixedBuffers` or a visitor of your own goes in place of `()`.
//! let pool = StagingPool::near(&state, "eth0").limit(64 << 20).build(())?;
//! pool.reserve(8, 256 << 10)?;
//!
//! let mut buffer = pool.try_acquire(256 << 10)?;
//! buffer[..5].copy_from_slice(b"hello");
//! buffer.truncate(5);
//! assert_eq!(&*buffer, b"hello");
//! # Ok::<(), numapool::Error>(())
//! ```

mod buffer;
mod builder;
#[cfg(feature = "io-uring")]
mod completion;
#[cfg(feature = "io-uring")]
mod fixed_buffers;
mod memlock;
mod pool;
mod registrations;
#[cfg(feature = "io-uring")]
#[allow(unsafe_code)]
mod ring;
mod system;
mod visitor;

pub use buffer::StagedBuffer;
pub use builder::StagingBuilder;
#[cfg(feature = "io-uring")]
pub use completion::Completion;
#[cfg(feature = "io-uring")]
pub use fixed_buffers::{FixedBuffers, Slot};
pub use memlock::Mlock;
pub use pool::StagingPool;
#[cfg(feature = "io-uring")]
pub use ring::Ring;
pub use visitor::Visitor;
