//! Makes the copies that no process has yet. The caller has the turn.

use super::builder::Cancel;
use super::copy::{NodeCopy, Unfinished};
use super::label::Key;
use crate::registry::NodePool;
use crate::types::{Cause, Error, MIB};

/// The bytes that are read or copied between two chances to cancel.
pub(super) const PIECE: usize = 8 * MIB;

pub(super) struct Filling<'a> {
    pub(super) key: &'a Key,
    pub(super) lineage: u64,
    /// The length of a copy's file.
    pub(super) len: usize,
    pub(super) or_nearest: bool,
    pub(super) cancel: Cancel<'a>,
}

fn is_lack_of_room(error: &Error) -> bool {
    error.alloc_error().is_some_and(|it| it.cause().is_shortage() || it.cause() == Cause::TooLarge)
}

impl Filling<'_> {
    /// Adds a copy for each of the `missing` pools to `copies`. They are copied from one that is
    /// there already, and only if there is none does `write` run.
    ///
    /// With `or_nearest`, full nodes are left out. If that leaves no copy at all, the first of the
    /// `others` that has room gets one.
    pub(super) fn run(
        &self,
        copies: &mut Vec<NodeCopy>,
        missing: impl Iterator<Item = NodePool>,
        mut others: impl Iterator<Item = NodePool>,
        write: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let place = |pool| Unfinished::place(pool, self.key, self.lineage, self.len, self.cancel);
        // All are placed before any is written, so that a refusal comes before the long part.
        let (mut drafts, mut first_refusal) = (Vec::new(), None);
        let mut missing = missing.fuse();
        let is_bare = |drafts: &Vec<_>| drafts.is_empty() && copies.is_empty();
        while let Some(pool) = missing.next().or_else(|| is_bare(&drafts).then(|| others.next())?) {
            match place(pool) {
                Ok(draft) => drafts.push(draft),
                Err(error) if self.or_nearest && is_lack_of_room(&error) => {
                    first_refusal.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(error) = first_refusal.filter(|_| is_bare(&drafts)) {
            return Err(error);
        }

        let mut write = Some(write).filter(|_| copies.is_empty());
        for mut unfinished in drafts {
            let target = unfinished.draft.bytes_mut();
            match write.take() {
                Some(write) => write(target)?,
                None => self.duplicate(copies[0].bytes(), target)?,
            }
            copies.push(unfinished.finish()?);
        }
        Ok(())
    }

    fn duplicate(&self, source: &[u8], target: &mut [u8]) -> Result<(), Error> {
        let mut pieces = source.chunks(PIECE).zip(target.chunks_mut(PIECE));
        pieces.try_for_each(|(from, to)| self.cancel.check().map(|()| to.copy_from_slice(from)))
    }
}
