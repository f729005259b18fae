//! An account's settings.

use std::fmt;

use super::{Account, AccountError};
use crate::budget::accounts::{Handle, MOST_LEVELS, Settings};
use crate::pool;
use crate::types::{AllocError, Cause, Error, ErrorKind};

/// Made by [`Account::builder`].
#[must_use]
pub struct AccountBuilder<'a>(Settings<'a>);

impl<'a> AccountBuilder<'a> {
    pub(super) fn new(name: &'a str) -> Self {
        Self(Settings { name, limit: None, parent: None, callback: None })
    }

    /// The most live bytes that it and the accounts below it may have together.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.0.limit = Some(bytes);
        self
    }

    /// Has all that the account is charged count against `parent` too.
    pub fn parent(mut self, parent: &'a Account) -> Self {
        self.0.parent = Some(&parent.0);
        self
    }

    /// Called once, when the limit is first passed. It is dropped with the account's last handle, so it
    /// should not own one.
    ///
    /// It runs inside the allocation that passed the limit, outside all accounts, and under the rules of
    /// [`NumaAlloc::on_pressure`](crate::NumaAlloc::on_pressure).
    pub fn on_limit(mut self, callback: impl FnOnce(AccountError) + Send + 'static) -> Self {
        self.0.callback = Some(Box::new(callback));
        self
    }

    /// Makes the account.
    ///
    /// # Errors
    ///
    /// If [`Account::MOST`] exist, if it would have more than 31 ancestors, or if there is no memory for it.
    pub fn build(self) -> Result<Account, Error> {
        if self.0.parent.is_some_and(|parent| parent.record().lineage().count() >= MOST_LEVELS) {
            let message =
                format!("accounts nest at most {MOST_LEVELS} deep; choose a parent higher up");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        pool::prepare_process();
        pool::leave_parents_segment();
        Handle::open(self.0).map(Account).map_err(|refusal| match refusal.cause {
            Cause::Limit => Error::new(
                ErrorKind::TooManyAccounts,
                format!(
                    "there are {} accounts, which is the most there can be; drop some, and free the \
                     blocks that keep them",
                    Account::MOST
                ),
            ),
            cause => AllocError::new(cause, 0).into(),
        })
    }
}

impl fmt::Debug for AccountBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { name, limit, .. } = self.0;
        f.debug_struct("AccountBuilder")
            .field("name", &name)
            .field("limit", &limit)
            .finish_non_exhaustive()
    }
}
