//! How C learns of a failure: by a return value, by `errno`, and by the text of `numapool_last_error`.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int};
use std::fmt;
use std::io::Write;
use std::mem::ManuallyDrop;

use crate::os::c_runtime::{ThreadExitHook, without_cancellation};
use crate::os::text::StackText;
use crate::os::{Errno, MappedVec};
use crate::types::{AllocError, Error, ErrorKind};

#[inline(always)]
pub(super) fn keeping_errno<T>(call: impl FnOnce() -> T) -> T {
    let errno = Errno::last_raw();
    let outcome = call();
    Errno::set_raw(errno);
    outcome
}

/// The error's message, without allocating.
pub(super) fn describe(error: &AllocError) -> StackText {
    StackText::format(format_args!("{error}")).unwrap_or(StackText::new())
}

pub(super) struct Failure {
    errno: c_int,
    reason: Reason,
}

enum Reason {
    Text(&'static str),
    Error(Error),
    /// Apart from `Error`, which would allocate just when memory has run out.
    Refusal(AllocError),
}

impl Failure {
    pub(super) fn invalid(reason: &'static str) -> Self {
        Self { errno: libc::EINVAL, reason: Reason::Text(reason) }
    }

    pub(super) fn with_errno(self, errno: c_int) -> Self {
        Self { errno, ..self }
    }
}

impl From<AllocError> for Failure {
    fn from(error: AllocError) -> Self {
        Self { errno: libc::ENOMEM, reason: Reason::Refusal(error) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let errno = match error.kind() {
            UnknownNode | MemorylessNode | NodeNotAllowed | CpulessNode | InvalidInput | File => {
                libc::EINVAL
            }
            UnknownDevice => libc::ENODEV,
            UnknownLocality => libc::ENODATA,
            BindingDenied => libc::EPERM,
            TooLate | Registered => libc::EBUSY,
            Alloc | TooManyAccounts => libc::ENOMEM,
            Unsupported => libc::ENOTSUP,
            Cancelled => libc::ECANCELED,
            Topology | System => libc::EIO,
        };
        Self { errno, reason: Reason::Error(error) }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Error(error) => error.fmt(f),
            Self::Refusal(error) => error.fmt(f),
        }
    }
}

/// Runs a call that returns `failed` if it fails. Only then is `errno` changed.
pub(super) fn answer<T>(failed: T, call: impl FnOnce() -> Result<T, Failure>) -> T {
    answer_quickly(failed, || without_cancellation(call))
}

/// For a call that reaches none of libc's cancellation points, as the allocation path does not.
#[inline(always)]
pub(super) fn answer_quickly<T>(failed: T, call: impl FnOnce() -> Result<T, Failure>) -> T {
    keeping_errno(call).map_err(report).unwrap_or(failed)
}

/// Comes before work that allocates in Rust, which aborts if it cannot.
pub(super) fn require_memory() -> Result<(), Failure> {
    // The reserve has a lock, which a fork must not copy while it is held.
    crate::pool::prepare_process();
    let none = Failure::invalid("the process is out of memory; free some, or raise `ulimit -v`");
    super::own_heap::has_room().then_some(()).ok_or(none.with_errno(libc::ENOMEM))
}

/// For a call that returns 0 or -1.
pub(super) fn status(call: impl FnOnce() -> Result<(), Failure>) -> c_int {
    answer(-1, || call().map(|()| 0))
}

type Message = [u8; 2048];

thread_local! {
    /// At most one. In a mapping, since the heap may be full and a library that `dlopen` loads has
    /// little room for thread-local storage. Without a destructor, since registering one allocates.
    static MESSAGE: ManuallyDrop<RefCell<MappedVec<Message>>> =
        const { ManuallyDrop::new(RefCell::new(MappedVec::new())) };
    static WITHOUT_MESSAGE: Cell<&'static CStr> = const { Cell::new(c"") };
}

fn take_message() -> MappedVec<Message> {
    MESSAGE.with(|it| it.replace(MappedVec::new()))
}

#[cold]
#[inline(never)]
fn report(Failure { errno, reason }: Failure) {
    static AT_EXIT: ThreadExitHook = ThreadExitHook::new(|| drop(take_message()));
    // Out of its cell meanwhile, because a callback that runs below may fail a call of its own.
    let mut message = take_message();
    if message.is_empty() && AT_EXIT.arm() {
        let _ = message.insert(0, [0; _]);
    }
    if let Some([text @ .., _]) = message.first_mut() {
        text.fill(0);
        // What does not fit is cut off.
        let _ = write!(&mut text[..], "{reason}");
    }
    drop(reason);
    WITHOUT_MESSAGE.set(c"there is no memory, even for this text; check `ulimit -v`");
    MESSAGE.with(|it| it.replace(message));
    Errno::set_raw(errno);
}

pub(super) fn last_message() -> *const c_char {
    let text = MESSAGE.with(|it| it.borrow().first().map(|text| text.as_ptr().cast()));
    text.unwrap_or(WITHOUT_MESSAGE.get().as_ptr())
}
