//! The records behind accounts: what each has been charged, its limit, and its place in their tree.
//!
//! A block carries only its account's id, so records lie in a table and are never unmapped. A record is
//! used again once it has neither handles nor blocks. The allocation path calls all of this but
//! [`Handle::open`] and the wakers, so it allocates nothing and never unwinds.

mod figures;
mod handle;
mod limits;
mod record;
mod table;
mod wakers;

pub(crate) use figures::{Figures, Posting};
pub(crate) use handle::{Handle, Settings};
pub use limits::AccountError;
pub(crate) use limits::{Booking, Callback, Shortfall};
pub(crate) use record::{MOST_LEVELS, Record};
pub(crate) use table::{MOST_ACCOUNTS, by_id, for_each_listed, for_each_open, recount_in_child};
