//! Each pool's counters, and the shared segment through which other processes read them.

mod account_row;
mod counters;
mod figures;
mod last_refusal;
mod meter;
#[allow(unsafe_code)]
pub(crate) mod segment;
mod totals;

pub(crate) use account_row::{AccountName, AccountRow, ListedAccount};
pub(crate) use counters::{Counters, PoolKind, raise};
pub use figures::Stats;
pub(crate) use last_refusal::LastRefusal;
pub(crate) use meter::{Meter, RegionWatcher, watch_regions};
pub(crate) use totals::{Totals, publish};
