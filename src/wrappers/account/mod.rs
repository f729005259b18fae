//! Each request's memory, counted and limited. [`Account`] is the way in; `docs/accounts.md` is the guide.

mod builder;
mod future;
mod guard;
mod stats;

use std::fmt;

pub use builder::AccountBuilder;
pub use future::{Charged, Limited};
pub use guard::AccountGuard;
pub use stats::{AccountStats, Usage};

pub use crate::budget::accounts::AccountError;
use crate::budget::accounts::{self, Handle};
use crate::pool::Thread;
use crate::stack;
use crate::types::{Error, NodeId};

/// Counts, and may limit, the memory of one request, tenant or operator.
///
/// While a thread is inside an account, what it takes from [`NumaAlloc`](crate::NumaAlloc) or from any
/// pool is charged to that account and to those above it. A free is credited to the account that was
/// charged, whichever thread frees and however much later.
///
/// ```
/// use numapool::{Account, NumaAlloc};
///
/// #[global_allocator]
/// static ALLOCATOR: NumaAlloc = NumaAlloc::new();
///
/// fn main() -> Result<(), numapool::Error> {
///     let query = Account::builder("query 7").limit(1 << 20).build()?;
///     let rows = query.run(|| vec![0_u8; 4 << 20]);
///     assert_eq!(query.stats().live_bytes(), 4 << 20);
///     assert_eq!(query.check().unwrap_err().name(), "query 7");
///
///     std::thread::spawn(|| drop(rows)).join().unwrap();
///     assert_eq!(query.stats().live_bytes(), 0);
///     Ok(())
/// }
/// ```
///
/// Clones are handles to the same account, which lasts until its handles and its blocks are all gone.
#[derive(Clone)]
pub struct Account(pub(crate) Handle);

impl Account {
    /// The most accounts that can exist at once, those that only their blocks keep included.
    pub const MOST: usize = accounts::MOST_ACCOUNTS;

    /// An account with no limit and no parent. Its name is cut to 96 bytes.
    ///
    /// # Errors
    ///
    /// As for [`AccountBuilder::build`].
    pub fn new(name: &str) -> Result<Self, Error> {
        Self::builder(name).build()
    }

    /// For an account with a limit, a parent or a callback.
    pub fn builder(name: &str) -> AccountBuilder<'_> {
        AccountBuilder::new(name)
    }

    /// The account that the calling thread is inside.
    pub fn current() -> Option<Self> {
        Thread::current().account().and_then(Handle::if_handled).map(Self)
    }

    /// The name that it was given.
    pub fn name(&self) -> String {
        self.0.record().name().as_str().to_owned()
    }

    /// The limit that it was given.
    pub fn limit_bytes(&self) -> Option<usize> {
        self.0.record().limit()
    }

    /// The parent that it was given.
    pub fn parent(&self) -> Option<Self> {
        self.0.parent().map(Self)
    }

    /// Charges the calling thread's allocations to this account until the guard is dropped. Guards nest.
    ///
    /// Do not hold one across an `await`: use [`charge`](Self::charge) or [`enforce`](Self::enforce).
    pub fn enter(&self) -> AccountGuard {
        AccountGuard::new(Some(self))
    }

    /// Runs `work` inside this account.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _inside = AccountGuard::for_a_call(Some(self), false);
        work()
    }

    /// As [`run`](Self::run), but an allocation that would pass a limit fails, and marks nothing.
    ///
    /// **Rust aborts the process if most allocations fail**, so `work` should make only those that
    /// return an error, such as `try_reserve`. Pools and buffers refuse by themselves: call those through
    /// `run`, since they allocate a little besides.
    ///
    /// ```
    /// # #[global_allocator]
    /// # static ALLOCATOR: numapool::NumaAlloc = numapool::NumaAlloc::new();
    /// # fn main() -> Result<(), numapool::Error> {
    /// let sort = numapool::Account::builder("sort").limit(1 << 20).build()?;
    /// let mut rows = Vec::<u8>::new();
    /// assert!(sort.run_refusing(|| rows.try_reserve(2 << 20)).is_err());
    /// assert!(sort.check().is_ok());
    /// # Ok(())
    /// # }
    /// ```
    pub fn run_refusing<T>(&self, work: impl FnOnce() -> T) -> T {
        let _inside = AccountGuard::for_a_call(Some(self), true);
        work()
    }

    /// Runs `work` outside all accounts, as for a cache that one request fills for everyone.
    pub fn outside<T>(work: impl FnOnce() -> T) -> T {
        let _outside = AccountGuard::for_a_call(None, false);
        work()
    }

    /// Has `work` run, on whichever thread, in the account that the caller is inside now, or in none.
    pub fn carry<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
        let account = Self::current();
        move || {
            let _inside = AccountGuard::for_a_call(account.as_ref(), false);
            work()
        }
    }

    /// Wraps a future or a stream, so that it is inside this account whenever it is polled or dropped.
    /// Its output is unchanged.
    pub fn charge<W>(&self, work: W) -> Charged<W> {
        Charged::new(Some(self.clone()), work)
    }

    /// As [`charge`](Self::charge), but once [`check`](Self::check) fails, it drops the work and ends
    /// with that error.
    pub fn enforce<W>(&self, work: W) -> Limited<W> {
        Limited::new(self.clone(), work)
    }

    /// Says whether the work should stop. It takes no lock, so a loop that never awaits can call it often.
    ///
    /// # Errors
    ///
    /// For good once this account's work has passed its own limit or an ancestor's, or once it or an
    /// ancestor was [stopped](Self::stop). Also while other work keeps an ancestor over its limit.
    #[inline]
    pub fn check(&self) -> Result<(), AccountError> {
        let record = self.0.record();
        record.check().inspect_err(|_| stack::tell_of_mark(record))
    }

    /// Makes [`check`](Self::check) fail from now on, here and in all accounts below, as for a victim that
    /// a pressure callback has chosen. It wakes this account's [`Limited`] work, but not from inside a callback: then
    /// that ends at its next poll, or when another thread leaves or checks the account.
    pub fn stop(&self) {
        self.0.record().stop();
        stack::tell_of_mark(self.0.record());
    }

    /// Its figures, with those of all accounts below it.
    pub fn stats(&self) -> AccountStats {
        AccountStats::of(self.0.record())
    }

    /// Up to `count` accounts that have handles and have memory on `node`, the largest there first. A
    /// parent's memory includes its children's.
    ///
    /// It looks at every account, and may be called from [`NumaAlloc::on_pressure`](crate::NumaAlloc::on_pressure).
    pub fn largest_on(node: impl Into<NodeId>, count: usize) -> Vec<Self> {
        let (node, mut largest) = (node.into(), Vec::<(isize, Self)>::new());
        accounts::for_each_open(|record| {
            let live = record.posted_live_on(node);
            let rank = largest.partition_point(|&(other, _)| other >= live);
            if live > 0
                && rank < count
                && let Some(handle) = Handle::if_handled(record)
            {
                largest.truncate(count - 1);
                largest.insert(rank, (live, Self(handle)));
            }
        });
        largest.into_iter().map(|(_, account)| account).collect()
    }
}

/// Handles are equal if they lead to the same account.
impl PartialEq for Account {
    fn eq(&self, other: &Self) -> bool {
        self.0.record().is(other.0.record())
    }
}

impl Eq for Account {}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let record = self.0.record();
        f.debug_struct("Account")
            .field("name", &record.name())
            .field("limit", &record.limit())
            .finish()
    }
}

// A panic leaves an account's figures right, and its callback is called at most once.
impl std::panic::UnwindSafe for Account {}
impl std::panic::RefUnwindSafe for Account {}
