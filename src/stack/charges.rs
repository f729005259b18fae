//! Charges blocks to accounts on the slow path, and holds them to their limits.

use super::calls::finish;
use super::{sampling, take};
use crate::budget::accounts::{self, Booking, Posting, Record};
use crate::os::lock;
use crate::pool::{Block, LiveBlock, Payer, Pool, Replaced, Request, Thread};
use crate::types::{Cause, Refusal, call_user};

/// The account that pays for a request, and the block that it is credited for in return.
#[derive(Clone, Copy)]
pub(crate) struct Bill {
    pub(crate) account: &'static Record,
    replaced: Option<(&'static Pool, usize)>,
    is_refusable: bool,
}

impl Bill {
    #[inline]
    pub(crate) fn of(thread: &Thread, payer: Payer, is_fallible: bool) -> Option<Self> {
        let (account, replaced) = match payer {
            Payer::Thread => (thread.account()?, None),
            Payer::Nobody => return None,
            Payer::Replaced => {
                let Replaced { account, pool, size } = thread.charging.replaced.get();
                (account?, pool.zip(Some(size)))
            }
        };
        // A panic that cannot allocate would abort.
        let is_refusable = (thread.is_refusing()
            || is_fallible && !thread.charging.may_overdraw.get())
            && (cfg!(numapool_c) || !std::thread::panicking());
        Some(Self { account, replaced, is_refusable })
    }

    /// Refuses a block of `size` that would pass a limit, if the caller can handle that.
    #[inline]
    pub(crate) fn admit(self, thread: &Thread, size: usize) -> Result<Option<Booking>, Refusal> {
        let growth = size.saturating_sub(self.replaced.map_or(0, |(_, size)| size));
        if !self.is_refusable || growth == 0 {
            return Ok(None);
        }
        if !thread.account().is_some_and(|own| own.is(self.account)) {
            thread.close_tabs();
        }
        match self.account.book(growth, thread.unposted()) {
            Ok(booking) => Ok(Some(booking)),
            // So would our own Rust code, which is all that allocates under our locks.
            Err(_) if lock::holds_a_lock() && cfg!(not(numapool_c)) => Ok(None),
            Err(shortfall) => {
                thread.charging.shortfall.set(shortfall);
                Err(Cause::Account.into())
            }
        }
    }

    /// For a new block of `size` in `pool`.
    #[inline]
    pub(crate) fn settle(
        self,
        thread: &Thread,
        pool: &'static Pool,
        size: usize,
        booking: &mut Option<Booking>,
    ) {
        let booked = spend(booking, size);
        match self.replaced {
            None => thread.post(self.account, pool, Posting::charge(size), booked),
            Some((old_pool, old_size)) if old_pool.node() == pool.node() => {
                thread.post(self.account, pool, Posting::replacement(old_size, size), booked);
            }
            // The credit comes first, so that the peak never has both. But the old block may be all
            // that keeps the account, and its room must stay booked for the new one.
            Some((old_pool, old_size)) => {
                let kept = old_size as isize;
                self.account.hold();
                thread.post(self.account, old_pool, Posting::credit(old_size), -kept);
                thread.close_tabs();
                thread.post(self.account, pool, Posting::charge(size), booked + kept);
                self.account.let_go();
            }
        }
    }

    /// For a block that has been resized where it is, from `before`.
    pub(super) fn settle_resize(
        self,
        thread: &Thread,
        block: &LiveBlock,
        before: usize,
        booking: &mut Option<Booking>,
    ) {
        let posting = Posting::resize(before, block.size());
        thread.post(self.account, block.pool(), posting, spend(booking, block.size()));
    }

    /// Once the call is otherwise done, and while its block keeps the account.
    #[inline]
    pub(crate) fn report(self, thread: &Thread) {
        if self.account.is_marked() {
            run_due_callbacks(thread, self.account);
        }
    }
}

#[inline]
fn spend(booking: &mut Option<Booking>, bytes: usize) -> isize {
    booking.as_mut().map_or(0, |booking| booking.spend(bytes))
}

/// For a marked account, outside the allocator: runs its callbacks and wakes its tasks.
#[cold]
pub(crate) fn tell_of_mark(account: &'static Record) {
    let thread = Thread::current();
    run_due_callbacks(thread, account);
    if !thread.is_in_callback.get() {
        thread.outside_accounts(|| call_user(|| account.wake_marked()));
    }
}

/// Those that cannot run here do so at the account's next slow call or check.
#[cold]
fn run_due_callbacks(thread: &Thread, account: &'static Record) {
    if !account.has_due_callback() || thread.is_in_callback.get() || lock::holds_a_lock() {
        return;
    }
    while let Some((callback, error)) = account.take_due_callback() {
        thread.is_in_callback.set(true);
        thread.outside_accounts(|| call_user(|| callback(error)));
        thread.is_in_callback.set(false);
    }
}

#[inline(never)]
pub(super) fn allocate_charged(
    pool: &'static Pool,
    thread: &Thread,
    request: Request,
    bill: Bill,
) -> Result<Block, Refusal> {
    pool.admit(thread)?;
    let mut booking = bill.admit(thread, pool.granted_size(request))?;
    let block = take(pool, thread, request)?;
    if let Err(refusal) = block.set_owner(pool, bill.account.id()) {
        pool.free(thread, block.into_live());
        return Err(refusal);
    }
    bill.settle(thread, pool, block.size(), &mut booking);
    finish(pool, thread, &block, Some(bill.account));
    bill.report(thread);
    Ok(block)
}

/// For a block on a watched page that is about to be freed.
#[inline(never)]
pub(super) fn credit(thread: &Thread, block: &mut LiveBlock) {
    sampling::forget(block);
    let owner = block.take_owner();
    if let Some(account) = accounts::by_id(owner).filter(|_| !block.is_credited) {
        thread.post(account, block.pool(), Posting::credit(block.size()), 0);
    }
}
