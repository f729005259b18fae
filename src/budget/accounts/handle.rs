//! Counted references to accounts. While an account has one, so have all accounts above it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::{Callback, Record, table};
use crate::types::{Refusal, call_user};

pub(crate) struct Settings<'a> {
    pub(crate) name: &'a str,
    pub(crate) limit: Option<usize>,
    pub(crate) parent: Option<&'a Handle>,
    pub(crate) callback: Option<Callback>,
}

/// Dropping the last one drops the account's callback, so that must not happen inside an allocation.
pub(crate) struct Handle(&'static Record);

impl Handle {
    /// The parent must have fewer than `MOST_LEVELS` levels.
    pub(crate) fn open(settings: Settings<'_>) -> Result<Self, Refusal> {
        let (record, parent) = (table::take()?, settings.parent.cloned().map(Self::into_raw));
        if let Some(parent) = parent {
            parent.hold();
            parent.dependants.fetch_add(1, Relaxed);
        }
        record.parent.set(parent);
        record.clear_shares();
        record.limit.reset(settings.limit, settings.callback);
        record.row.open(settings.name);
        // Release pairs with the Acquire in `try_hold` and `if_handled`.
        record.holds.store(Record::FIRST_HOLD, Release);
        record.handles.store(1, Release);
        Ok(Self(record))
    }

    #[inline]
    pub(crate) fn record(&self) -> &'static Record {
        self.0
    }

    /// For a place that cannot have a destructor.
    #[inline]
    pub(crate) fn into_raw(self) -> &'static Record {
        std::mem::ManuallyDrop::new(self).0
    }

    /// Takes over what [`into_raw`](Self::into_raw) gave up.
    #[inline]
    pub(crate) fn from_raw(record: &'static Record) -> Self {
        Self(record)
    }

    /// A handle to whichever account has the record now, if that has others.
    #[inline]
    pub(crate) fn if_handled(record: &'static Record) -> Option<Self> {
        let one_more = |handles: usize| (handles != 0).then_some(handles + 1);
        record.handles.try_update(Acquire, Relaxed, one_more).ok().map(|_| Self(record))
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        self.0.parent.get().and_then(Self::if_handled)
    }
}

/// C holds accounts by tokens, which stay harmless after their account has gone.
#[cfg(numapool_c)]
impl Handle {
    /// Keeps the account until [`take_back`](Self::take_back).
    pub(crate) fn lend(self) -> usize {
        let token = self.token();
        self.into_raw().is_lent.store(true, Relaxed);
        token
    }

    /// A second call does nothing.
    pub(crate) fn take_back(token: usize) {
        if let Some(handle) = Self::from_token(token)
            && handle.0.is_lent.swap(false, Relaxed)
        {
            drop(Self(handle.0));
        }
    }

    pub(crate) fn token(&self) -> usize {
        (self.0.generation.load(Relaxed) as usize) << 32 | self.0.id() as usize
    }

    /// Also for an account that only its blocks keep.
    pub(crate) fn from_token(token: usize) -> Option<Self> {
        let record = table::by_id(token as u32)?;
        if let Some(handle) = Self::if_handled(record) {
            return (handle.token() == token).then_some(handle);
        }
        record.try_hold().then_some(())?;
        let is_same = record.generation.load(Relaxed) as usize == token >> 32;
        if is_same {
            // The mirror of `drop`, with which this may race: each undoes what the other does.
            let had_none = |account: &&Record| account.handles.fetch_add(1, AcqRel) == 0;
            record.lineage().take_while(had_none).for_each(Record::hold);
        }
        record.let_go();
        is_same.then(|| Self(record))
    }
}

impl Clone for Handle {
    #[inline]
    fn clone(&self) -> Self {
        self.0.handles.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        if self.0.handles.fetch_sub(1, AcqRel) == 1 {
            release(self.0);
        }
    }
}

fn release(record: &'static Record) {
    let (callback, parent) = (record.limit.take_callback(), record.parent.get().map(Handle));
    record.let_go();
    if callback.is_some() {
        call_user(|| drop(callback));
    }
    drop(parent);
}
