//! Futures and streams that are inside an account whenever they run, on any runtime.

use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use futures_core::Stream;
use pin_project_lite::pin_project;

use super::{Account, AccountError, AccountGuard};

pin_project! {
    /// A future or a stream whose allocations go to one account, or to none; see [`Account::charge`].
    #[derive(Debug)]
    #[must_use = "futures and streams do nothing unless they are polled"]
    pub struct Charged<W> {
        account: Option<Account>,
        // `None` once it has been dropped.
        #[pin]
        work: Option<W>,
    }

    impl<W> PinnedDrop for Charged<W> {
        fn drop(this: Pin<&mut Self>) {
            this.drop_work();
        }
    }
}

impl<W> Charged<W> {
    pub(super) fn new(account: Option<Account>, work: W) -> Self {
        Self { account, work: Some(work) }
    }

    /// For work that is about to be spawned: it runs in the account that the caller is inside now, or
    /// in none.
    pub fn in_current(work: W) -> Self {
        Self::new(Account::current(), work)
    }

    /// `None` if the work has been dropped.
    fn step<T>(self: Pin<&mut Self>, step: impl FnOnce(Pin<&mut W>) -> T) -> Option<T> {
        let this = self.project();
        let _inside = AccountGuard::for_a_call(this.account.as_ref(), false);
        this.work.as_pin_mut().map(step)
    }

    fn drop_work(self: Pin<&mut Self>) {
        let mut this = self.project();
        if this.work.is_some() {
            let _inside = AccountGuard::for_a_call(this.account.as_ref(), false);
            this.work.set(None);
        }
    }

    /// Drops the work if its account says to stop.
    fn check(self: Pin<&mut Self>) -> Result<(), AccountError> {
        let verdict = self.account.as_ref().map_or(Ok(()), Account::check);
        verdict.inspect_err(|_| self.drop_work())
    }
}

impl<F: Future> Future for Charged<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        self.step(|work| work.poll(context)).unwrap_or(Poll::Pending)
    }
}

impl<S: Stream> Stream for Charged<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<S::Item>> {
        self.step(|work| work.poll_next(context)).unwrap_or(Poll::Ready(None))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.work.as_ref().map_or((0, Some(0)), S::size_hint)
    }
}

pin_project! {
    /// A future or a stream that ends with an error once its account says to stop; see [`Account::enforce`].
    ///
    /// What the work has finished is not thrown away: an output or item that is ready in the very poll that
    /// passes the limit is still given.
    #[derive(Debug)]
    #[must_use = "futures and streams do nothing unless they are polled"]
    pub struct Limited<W> {
        #[pin]
        inner: Charged<W>,
        alarm: Alarm,
    }
}

/// Has a task woken when its account must stop.
#[derive(Debug, Default)]
struct Alarm(Option<(Account, usize, Waker)>);

impl Alarm {
    fn set(&mut self, account: &Account, waker: &Waker) {
        // Relaxed: the keys need only differ.
        static NEXT_KEY: AtomicUsize = AtomicUsize::new(0);
        let key = match &self.0 {
            Some((_, _, known)) if known.will_wake(waker) => return,
            Some((_, key, _)) => *key,
            None => NEXT_KEY.fetch_add(1, Relaxed),
        };
        Account::outside(|| account.0.record().set_waker(key, Some(waker.clone())));
        self.0 = Some((account.clone(), key, waker.clone()));
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        self.0.iter().for_each(|(account, key, _)| account.0.record().set_waker(*key, None));
    }
}

impl<W> Limited<W> {
    pub(super) fn new(account: Account, work: W) -> Self {
        Self { inner: Charged::new(Some(account), work), alarm: Alarm::default() }
    }

    fn step<T>(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        step: impl FnOnce(Pin<&mut Charged<W>>, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, AccountError>> {
        let this = self.project();
        let mut inner = this.inner;
        inner.as_mut().check()?;
        let polled = step(inner.as_mut(), context);
        // The next poll may be long in coming, and the memory should not wait for it.
        if polled.is_pending() {
            inner.account.iter().for_each(|account| this.alarm.set(account, context.waker()));
            inner.check()?;
        }
        polled.map(Ok)
    }
}

impl<F: Future> Future for Limited<F> {
    type Output = Result<F::Output, AccountError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.step(context, Future::poll)
    }
}

/// The error is the last item.
impl<S: Stream> Stream for Limited<S> {
    type Item = Result<S::Item, AccountError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.inner.work.is_none() {
            return Poll::Ready(None);
        }
        let polled = self.as_mut().step(context, Stream::poll_next).map(Result::transpose);
        if let Poll::Ready(None) = polled {
            self.project().inner.drop_work();
        }
        polled
    }
}
