//! The accounts of `include/numapool.h`, where they are documented.
//!
//! What C takes for a pointer is a token, so a stale one leads to no account and not to another's.

use std::ffi::{CStr, c_char};

use super::malloc::keeping_errno;
use crate::budget::accounts::{Figures, Handle, Posting, Settings};
use crate::os::Errno;
use crate::pool::{self, Entered, Thread};

type Token = usize;

#[unsafe(no_mangle)]
unsafe extern "C" fn numapool_account_new(name: *const c_char, limit: usize) -> Token {
    // SAFETY: the header asks for null or a string.
    let name = if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } };
    let opened = keeping_errno(|| {
        pool::prepare_process();
        pool::leave_parents_segment();
        let (name, limit) = (&name.to_string_lossy(), (limit != 0).then_some(limit));
        Handle::open(Settings { name, limit, parent: None, callback: None })
    });
    opened.map(Handle::lend).inspect_err(|_| Errno::ENOMEM.set()).unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn numapool_account_enter(account: Token) -> Token {
    keeping_errno(|| {
        pool::leave_parents_segment();
        let next = Entered { account: Handle::from_token(account), ..Entered::default() };
        Thread::current().swap_account(next).account.map_or(0, |before| before.token())
    })
}

fn figures(account: Token) -> Figures {
    keeping_errno(|| {
        let Some(handle) = Handle::from_token(account) else { return Figures::default() };
        let mut tabs = Posting::default();
        pool::for_each_tab(handle.record(), |_, tab| tabs = tabs.beside(tab));
        handle.record().figures(None, tabs)
    })
}

#[unsafe(no_mangle)]
extern "C" fn numapool_account_live_bytes(account: Token) -> usize {
    figures(account).live
}

#[unsafe(no_mangle)]
extern "C" fn numapool_account_peak_bytes(account: Token) -> usize {
    figures(account).peak
}

#[unsafe(no_mangle)]
extern "C" fn numapool_account_release(account: Token) {
    keeping_errno(|| {
        pool::leave_parents_segment();
        Handle::take_back(account);
    });
}
