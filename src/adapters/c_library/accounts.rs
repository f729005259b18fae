//! Accounts for C.
//!
//! What C takes for a pointer is a token, so a stale one leads to no account and not to another's.

use std::ffi::{CStr, c_int};

use bytemuck::{Pod, Zeroable};

use super::errors::{Failure, require_memory};
use super::machine::{self, NO_NODE};
use crate::budget::accounts::{Figures, Handle, Posting};
use crate::pool::{self, Entered, Thread};
use crate::types::NodeId;
use crate::wrappers::account::Account;

pub(super) type Token = usize;

pub(super) fn create(parent: Token, name: Option<&CStr>, limit: usize) -> Result<Token, Failure> {
    let gone = || Failure::invalid("the parent has gone; release it after making its children");
    require_memory()?;
    pool::leave_parents_segment();
    let parent = (parent != 0).then(|| Handle::from_token(parent).map(Account).ok_or_else(gone));
    let (parent, name) = (parent.transpose()?, name.unwrap_or_default().to_string_lossy());
    let mut builder = Account::builder(&name);
    if let Some(parent) = &parent {
        builder = builder.parent(parent);
    }
    if limit != 0 {
        builder = builder.limit(limit);
    }
    Ok(builder.build()?.0.lend())
}

pub(super) fn enter(account: Token) -> Token {
    pool::leave_parents_segment();
    let next = Entered { account: Handle::from_token(account), ..Entered::default() };
    Thread::current().swap_account(next).account.map_or(0, |before| before.token())
}

pub(super) fn figures(account: Token, node: Option<NodeId>) -> Figures {
    let Some(handle) = Handle::from_token(account) else { return Figures::default() };
    let mut tabs = Posting::default();
    pool::for_each_tab(handle.record(), |its_node, tab| {
        if node.is_none_or(|node| node == its_node) {
            tabs = tabs.beside(tab);
        }
    });
    handle.record().figures(node, tabs)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Usage {
    live_bytes: u64,
    peak_bytes: u64,
    total_bytes: u64,
    allocations: u64,
}

pub(super) fn usage(account: Token, node: c_int) -> Result<Usage, Failure> {
    let node = (node != NO_NODE).then(|| machine::existing(node)).transpose()?;
    let Figures { live, peak, total, allocations } = figures(account, node.map(|node| node.id()));
    Ok(Usage { live_bytes: live as u64, peak_bytes: peak as u64, total_bytes: total, allocations })
}

pub(super) fn release(account: Token) {
    pool::leave_parents_segment();
    Handle::take_back(account);
}
