//! A heap profile whose addresses have names. The command line includes this file too.

use std::ops::AddAssign;

#[derive(Debug, Default)]
pub(super) struct Profile {
    pub pid: u32,
    /// When it was taken, in nanoseconds since 1970.
    pub time_nanos: u64,
    pub interval: u64,
    pub dropped_samples: u64,
    pub located: Located,
    /// Sentences for whoever reads the figures.
    pub notes: Vec<String>,
    pub binaries: Vec<Binary>,
    pub locations: Vec<Location>,
    pub samples: Vec<Sample>,
}

/// How the nodes of the samples' pages were found. The numbers are stored in files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Located {
    #[default]
    Not = 0,
    ByPage = 1,
    /// From each mapping's totals, because `move_pages` was denied.
    ByMapping = 2,
}

/// The code of a program or shared library.
#[derive(Debug)]
pub(super) struct Binary {
    pub path: String,
    /// In hexadecimal; empty if it has none.
    pub build_id: String,
    pub start: u64,
    pub end: u64,
    /// Where `start` is in the file.
    pub offset: u64,
}

impl Binary {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// One call instruction.
#[derive(Clone, Debug)]
pub(super) struct Location {
    pub address: u64,
    /// An index into `binaries`.
    pub binary: Option<usize>,
    /// One or more: those that were inlined, and last the function that holds them.
    pub frames: Vec<Frame>,
}

impl Location {
    /// Stands in a stack for something that is not code.
    pub fn remark(text: &str) -> Self {
        let frame = Frame { name: text.to_owned(), ..Frame::default() };
        Self { address: 0, binary: None, frames: vec![frame] }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Frame {
    /// Demangled. Without a symbol it is like `libz.so.1+0x1a2b`.
    pub name: String,
    /// As the linker knows it; empty if there is none.
    pub symbol: String,
    pub file: String,
    pub line: u32,
}

/// The estimates for one stack, node and account.
#[derive(Clone, Debug, Default)]
pub(super) struct Sample {
    /// Indices into `locations`, innermost first. Never empty.
    pub stack: Vec<usize>,
    /// `None` for unplaced memory whose pages were not found.
    pub node: Option<u32>,
    /// The node that the program named, or else that of the thread that asked.
    pub wanted_node: u32,
    /// Empty for none.
    pub account: String,
    /// Freed or not.
    pub allocated: Tally,
    pub live: Tally,
    /// Live at the high watermark of `node`.
    pub peak: Tally,
    /// Live, and not on `wanted_node`.
    pub remote: Tally,
}

/// Signed, since it may be the difference between two profiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub blocks: i64,
    pub bytes: i64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.blocks = self.blocks.saturating_add(other.blocks);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}
