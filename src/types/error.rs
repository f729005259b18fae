//! The error of everything but the allocation calls themselves.

use std::fmt;

use super::AllocError;

/// What went wrong, for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The machine has no such node.
    UnknownNode,
    /// The node exists but has no memory.
    MemorylessNode,
    /// The node is outside this process's cpuset, CPU mask or inherited memory policy.
    NodeNotAllowed,
    /// The node has no CPUs, so no thread can run on it.
    CpulessNode,
    /// No device or registered name matches.
    UnknownDevice,
    /// The device exists, but the machine does not say which node it is near.
    UnknownLocality,
    /// Binding was demanded and the kernel or a sandbox denies it.
    BindingDenied,
    /// A setting came after the moment at which it could take effect.
    TooLate,
    /// Text or a setting is malformed or out of range.
    InvalidInput,
    /// A topology could not be read.
    Topology,
    /// This build lacks the feature that the call needs.
    Unsupported,
    /// An allocation failed; [`Error::alloc_error`] has the figures.
    Alloc,
    /// A system call failed.
    System,
    /// The memory cannot move, because visitors have registered it.
    Registered,
    /// A file cannot be read, or is not what the call needs.
    File,
    /// There are as many accounts as there can be.
    TooManyAccounts,
    /// The caller asked for the call to end early.
    Cancelled,
}

/// An error whose message names the cause and the remedy.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    detail: Detail,
}

#[derive(Debug)]
enum Detail {
    Message(String),
    Alloc(Box<AllocError>),
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, detail: Detail::Message(message.into()) }
    }

    /// "`text` is not `expected`", with the user's text escaped and cut short.
    pub(crate) fn invalid(text: &str, expected: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, format!("{} is not {expected}", Self::quote(text)))
    }

    /// The user's text, fit to stand in a message that a terminal will show.
    pub(crate) fn quote(text: &str) -> String {
        const SHOWN_CHARS: usize = 200;
        match text.char_indices().nth(SHOWN_CHARS) {
            Some((cut, _)) => format!("{:?}...", &text[..cut]),
            None => format!("{text:?}"),
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The failed allocation, when the kind is [`ErrorKind::Alloc`].
    pub fn alloc_error(&self) -> Option<&AllocError> {
        match &self.detail {
            Detail::Alloc(error) => Some(error),
            Detail::Message(_) => None,
        }
    }
}

impl From<AllocError> for Error {
    fn from(error: AllocError) -> Self {
        Self { kind: ErrorKind::Alloc, detail: Detail::Alloc(Box::new(error)) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.detail {
            Detail::Message(message) => f.write_str(message),
            Detail::Alloc(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
