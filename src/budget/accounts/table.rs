//! All records by id, and the lists of free ones.

use super::Record;
use crate::os::{LeafLock, Linux, Mutex, StaticRef, metadata};
use crate::stats::segment::MOST_ACCOUNT_ROWS;
use crate::stats::{AccountRow, ListedAccount};
use crate::types::{Cause, Refusal};

/// Ids are from 1.
pub(crate) const MOST_ACCOUNTS: usize = MOST_ACCOUNT_ROWS - 1;
const CHUNK: usize = 256;

static CHUNKS: [StaticRef<[Record; CHUNK]>; MOST_ACCOUNT_ROWS / CHUNK] =
    [const { StaticRef::empty() }; _];
/// The number of chunks. Held while one is added.
static GROWTH: Mutex<usize> = Mutex::new(0);
/// The first chunk's free records, and the others'. The first are used first, because their ids fit
/// into a block's one-byte mark.
static FREE: LeafLock<[Option<&'static Record>; 2]> = LeafLock::new([None; 2]);

#[inline]
pub(crate) fn by_id(id: u32) -> Option<&'static Record> {
    let chunk = CHUNKS.get(id as usize / CHUNK)?.get()?;
    (id != 0).then(|| &chunk[id as usize % CHUNK])
}

pub(super) fn give_back(record: &'static Record) {
    let list = &mut FREE.lock()[usize::from(record.id() >= u8::MAX.into())];
    record.next_free.set(list.replace(record));
}

fn pop() -> Option<&'static Record> {
    FREE.lock().iter_mut().find_map(|list| std::mem::replace(list, (*list)?.next_free.get()))
}

/// `Cause::Limit` if there are as many accounts as there can be.
pub(super) fn take() -> Result<&'static Record, Refusal> {
    match pop() {
        Some(record) => Ok(record),
        None => GROWTH.with(grow),
    }
}

#[cold]
fn grow(chunks: &mut usize) -> Result<&'static Record, Refusal> {
    loop {
        if let Some(record) = pop() {
            return Ok(record);
        }
        let slot = CHUNKS.get(*chunks).ok_or(Cause::Limit)?;
        let mut ids = (*chunks * CHUNK) as u32..;
        let mut rows = AccountRow::make(*chunks * CHUNK, CHUNK)?;
        let records: &'static [Record] = metadata::place_slice(&Linux, None, CHUNK, || {
            let (Some(id), Some(row)) = (ids.next(), rows.next()) else { std::process::abort() };
            Record::new(id, row)
        })?;
        slot.set(records.try_into().ok());
        *chunks += 1;
        records.iter().rev().filter(|record| record.id() != 0).for_each(give_back);
    }
}

/// Accounts that come or go meanwhile may be missed.
pub(crate) fn for_each_open(visit: impl FnMut(&'static Record)) {
    let records = CHUNKS.iter().map_while(StaticRef::get).flatten();
    records.filter(|record| record.row.is_open()).for_each(visit);
}

/// This process's accounts, as another process would see them.
pub(crate) fn for_each_listed(mut visit: impl FnMut(ListedAccount)) {
    for_each_open(|record| record.row.listed().into_iter().for_each(&mut visit));
}

/// A child's shared rows were copied a moment before the fork, and its records at the fork.
pub(crate) fn recount_in_child(has_own_rows: bool) {
    CHUNKS
        .iter()
        .map_while(StaticRef::get)
        .flatten()
        .for_each(|record| record.recount(has_own_rows));
}
