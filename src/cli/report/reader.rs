//! Reads a log line by line.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::failure::Failure;

const FORMAT: &str = "numapool-memory-log";
const VERSION: u64 = 1;
const LONGEST_LINE: usize = 64 * 1024;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// The most that Linux can have.
const MOST_NODES: u32 = 1024;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Allocate,
    Free,
    Resize,
    Step,
    TensorAllocate,
    TensorFree,
    TensorOutput,
    Grow,
    Release,
    Wait,
    Spill,
    Failure,
    End,
    /// A later release may add events to a version.
    #[serde(other)]
    Other,
}

/// The keys of all kinds of event.
#[derive(Deserialize)]
pub(super) struct Event<'a> {
    pub(super) event: Kind,
    pub(super) ns: u64,
    pub(super) thread: u32,
    pub(super) node: Option<u32>,
    pub(super) thread_node: Option<u32>,
    pub(super) address: Option<u64>,
    pub(super) bytes: Option<u64>,
    #[serde(default = "unknown_step")]
    pub(super) step: i64,
    /// An operation, a kernel or a step's handle.
    #[serde(default, borrow, rename = "operation", alias = "kernel", alias = "handle")]
    pub(super) name: Cow<'a, str>,
    #[serde(default, borrow)]
    pub(super) account: Cow<'a, str>,
    #[serde(default)]
    pub(super) deferred: bool,
    pub(super) id: Option<u64>,
    pub(super) index: Option<u64>,
    pub(super) element_type: Option<String>,
    pub(super) shape: Option<Vec<u64>>,
    pub(super) cause: Option<String>,
    pub(super) live_bytes: Option<u64>,
    pub(super) held_bytes: Option<u64>,
    pub(super) limit_bytes: Option<u64>,
    pub(super) waited_ns: Option<u64>,
    pub(super) to_node: Option<u32>,
    pub(super) dropped: Option<u64>,
}

fn unknown_step() -> i64 {
    -6
}

impl Event<'_> {
    fn fault(&self) -> Option<&'static str> {
        let is_sized = matches!(self.event, Kind::Allocate | Kind::Resize | Kind::TensorAllocate);
        if (is_sized || self.event == Kind::Free) && self.address.is_none() {
            Some("missing field `address`")
        } else if is_sized && self.bytes.is_none() {
            Some("missing field `bytes`")
        } else if self.bytes.is_some_and(|bytes| bytes >> 57 != 0) && is_sized {
            Some("`bytes` is more than an address space holds")
        } else {
            self.node.filter(|&node| node >= MOST_NODES).map(|_| "`node` is above 1023")
        }
    }
}

#[derive(Default)]
pub(super) struct Header {
    pub(super) pid: Option<u64>,
    pub(super) dropped: u64,
}

pub(super) struct Reader<'a, R> {
    source: BufReader<R>,
    path: &'a Path,
    line: Vec<u8>,
    number: u64,
    /// Up to the end of `line`.
    bytes_read: usize,
    has_ended: bool,
    pub(super) header: Header,
    /// The number of a last line that stops short.
    pub(super) cut_at: Option<u64>,
}

fn refusal(path: &Path, line: u64, reason: impl Display) -> Failure {
    Failure::new(format_args!("{}, line {line}: {reason}", path.display()))
}

/// Where a log's first line begins in `line`. It is past the start if the log before was cut off.
fn start_of_log(line: &[u8]) -> Option<usize> {
    let is_first_line =
        |rest| serde_json::from_slice(rest).is_ok_and(|object: Value| object["format"] == FORMAT);
    line.iter().rposition(|&byte| byte == b'{').filter(|&start| is_first_line(&line[start..]))
}

impl<'a, R: Read> Reader<'a, R> {
    pub(super) fn new(source: R, path: &'a Path) -> Result<Self, Failure> {
        let source = BufReader::with_capacity(256 * 1024, source);
        let mut reader = Self {
            source,
            path,
            line: Vec::new(),
            number: 0,
            bytes_read: 0,
            has_ended: false,
            header: Header::default(),
            cut_at: None,
        };
        let advice = match reader.source.fill_buf().map_err(Failure::cannot("read", path))? {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("this is UTF-16; save it as UTF-8"),
            [0x1f, 0x8b, ..] => Some("this is compressed; use `zcat LOG | numapool report -`"),
            start if !start.contains(&b'\n') && start.windows(3).any(|it| it == b"}\r{") => {
                Some("the lines end in CR alone; save the file with LF or CRLF")
            }
            _ => None,
        };
        if let Some(advice) = advice {
            return Err(refusal(path, 1, advice));
        }
        if !reader.advance()? {
            return Err(refusal(path, 1, "the file is empty, so it is not a memory log"));
        }
        let first: Value = serde_json::from_slice(&reader.line).unwrap_or_default();
        let reason = match (&first["format"], &first["version"]) {
            (format, _) if format != FORMAT => {
                "this is not the first line of a memory log; make one with NUMAPOOL_LOG=FILE".into()
            }
            (_, version) if version != VERSION => format!(
                "the log has version {:.20}, and this numapool reads version {VERSION}; use the \
                 numapool that wrote it",
                version.to_string()
            ),
            _ => {
                let dropped = first["dropped"].as_u64().unwrap_or(0);
                reader.header = Header { pid: first["pid"].as_u64(), dropped };
                return Ok(reader);
            }
        };
        Err(refusal(path, reader.number, reason))
    }

    /// Reads the next line that is not blank.
    fn advance(&mut self) -> Result<bool, Failure> {
        loop {
            self.line.clear();
            self.number += 1;
            let mut bounded = self.source.by_ref().take(LONGEST_LINE as u64 + 1);
            let read = bounded.read_until(b'\n', &mut self.line);
            match read.map_err(Failure::cannot("read", self.path))? {
                0 => return Ok(false),
                len if len > LONGEST_LINE => {
                    let reason = "the line is longer than 64 KiB, which no event is; remove it";
                    return Err(refusal(self.path, self.number, reason));
                }
                len => self.bytes_read += len,
            }
            if self.line.starts_with(BYTE_ORDER_MARK) {
                self.line.drain(..BYTE_ORDER_MARK.len());
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    pub(super) fn next_event(&mut self) -> Result<Option<Event<'_>>, Failure> {
        if !self.advance()? {
            return Ok(None);
        }
        let error = match serde_json::from_slice::<Event>(self.line.trim_ascii()) {
            Ok(_) if self.has_ended => {
                let reason = "the log has ended, so this event is from another that has lost its \
                              first line; report each log from its own file";
                return Err(refusal(self.path, self.number, reason));
            }
            Ok(event) => {
                self.has_ended = event.event == Kind::End;
                return match event.fault() {
                    Some(fault) => Err(refusal(self.path, self.number, fault)),
                    None => Ok(Some(event)),
                };
            }
            Err(error) => error,
        };
        if let Some(start) = start_of_log(&self.line) {
            let before = self.bytes_read - (self.line.len() - start);
            let reason = format!(
                "a second log starts here, with times and addresses of its own; report each by \
                 itself, with `head -c {before} LOG | numapool report -` and \
                 `tail -c +{} LOG | numapool report -`",
                before + 1
            );
            return Err(refusal(self.path, self.number, reason));
        }
        // An editor may have put line ends after the cut.
        let is_last = self.source.fill_buf().is_ok_and(|rest| rest.trim_ascii().is_empty());
        if is_last && (error.is_eof() || !self.line.ends_with(b"\n")) {
            self.cut_at = Some(self.number);
            return Ok(None);
        }
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        let reason = format!("{cause:.200} at column {}; mend or remove the line", error.column());
        Err(refusal(self.path, self.number, reason))
    }
}
