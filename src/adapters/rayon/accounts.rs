//! Carries an account into rayon's jobs.
//!
//! A thread that waits for a job runs others meanwhile, which may be another request's or nobody's. So
//! these helpers wait outside all accounts, and each job enters its own.

use ::rayon::iter::ParallelIterator;
use ::rayon::iter::plumbing::{Consumer, Folder, Reducer, UnindexedConsumer};

use crate::wrappers::account::{Account, AccountGuard};

/// As `rayon::join`, with both halves in the caller's account.
pub fn join<A: Send, B: Send>(
    a: impl FnOnce() -> A + Send,
    b: impl FnOnce() -> B + Send,
) -> (A, B) {
    let (a, b) = (Account::carry(a), Account::carry(b));
    Account::outside(|| rayon_core::join(a, b))
}

/// As `rayon::spawn`, in the caller's account.
pub fn spawn(work: impl FnOnce() + Send + 'static) {
    let work = Account::carry(work);
    Account::outside(|| rayon_core::spawn(work));
}

/// Runs a parallel iterator in the caller's account: the steps before this call, and those after it.
///
/// ```
/// use rayon::prelude::*;
///
/// let query = numapool::Account::new("query")?;
/// let names: Vec<String> = query.run(|| {
///     numapool::rayon::charged((0..1000).into_par_iter()).map(|n| n.to_string()).collect()
/// });
/// # assert_eq!(names[999], "999");
/// # Ok::<(), numapool::Error>(())
/// ```
///
/// The result is not indexed, so `enumerate` and `zip` come before this call. Parallel work that a step
/// starts needs its own call, of this or of [`join`]. `flat_map` starts such work, and hides the steps
/// before it, so use `flat_map_iter`.
pub fn charged<I: ParallelIterator>(iterator: I) -> ChargedIterator<I> {
    ChargedIterator { base: iterator, account: Account::current() }
}

/// Made by [`charged`].
#[derive(Clone, Debug)]
#[must_use = "iterators do nothing unless they are consumed"]
pub struct ChargedIterator<I> {
    base: I,
    account: Option<Account>,
}

impl<I: ParallelIterator> ParallelIterator for ChargedIterator<I> {
    type Item = I::Item;

    fn drive_unindexed<C: UnindexedConsumer<I::Item>>(self, consumer: C) -> C::Result {
        let consumer = Inside { base: consumer, account: self.account.as_ref() };
        Account::outside(|| self.base.drive_unindexed(consumer))
    }

    fn opt_len(&self) -> Option<usize> {
        self.base.opt_len()
    }
}

/// A consumer, or its reducer.
struct Inside<'a, T> {
    base: T,
    account: Option<&'a Account>,
}

/// A folder lasts for one run of items on one thread, so it can hold the guard.
struct InsideFolder<F> {
    base: F,
    _guard: AccountGuard,
}

impl<'a, T, C: Consumer<T>> Consumer<T> for Inside<'a, C> {
    type Folder = InsideFolder<C::Folder>;
    type Reducer = Inside<'a, C::Reducer>;
    type Result = C::Result;

    fn split_at(self, index: usize) -> (Self, Self, Self::Reducer) {
        let ((left, right, reducer), account) = (self.base.split_at(index), self.account);
        (
            Self { base: left, account },
            Self { base: right, account },
            Inside { base: reducer, account },
        )
    }

    fn into_folder(self) -> Self::Folder {
        let guard = AccountGuard::new(self.account);
        InsideFolder { base: self.base.into_folder(), _guard: guard }
    }

    fn full(&self) -> bool {
        self.base.full()
    }
}

impl<T, C: UnindexedConsumer<T>> UnindexedConsumer<T> for Inside<'_, C> {
    fn split_off_left(&self) -> Self {
        Self { base: self.base.split_off_left(), account: self.account }
    }

    fn to_reducer(&self) -> Self::Reducer {
        Inside { base: self.base.to_reducer(), account: self.account }
    }
}

impl<T, R: Reducer<T>> Reducer<T> for Inside<'_, R> {
    fn reduce(self, left: T, right: T) -> T {
        let _inside = AccountGuard::new(self.account);
        self.base.reduce(left, right)
    }
}

impl<T, F: Folder<T>> Folder<T> for InsideFolder<F> {
    type Result = F::Result;

    fn consume(self, item: T) -> Self {
        Self { base: self.base.consume(item), ..self }
    }

    fn consume_iter<I: IntoIterator<Item = T>>(self, items: I) -> Self {
        Self { base: self.base.consume_iter(items), ..self }
    }

    fn complete(self) -> F::Result {
        self.base.complete()
    }

    fn full(&self) -> bool {
        self.base.full()
    }
}
