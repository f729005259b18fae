//! Turns records into lines of JSON, in a buffer of fixed size.

use super::event::{HEAD_WORDS, Kind};
use crate::stats::PoolKind;

const CAPACITY: usize = 256 * 1024;
/// Three names in which every byte is escaped, a shape, and the rest.
const LONGEST_LINE: usize = 8 * 1024;

pub(super) struct Lines {
    bytes: [u8; CAPACITY],
    len: usize,
}

/// Splits a name off the front of a record's tail.
fn take_name<'a>(tail: &mut &'a [u64]) -> &'a [u8] {
    let Some((&len, rest)) = tail.split_first() else { return &[] };
    let (name, rest) = rest.split_at(len.div_ceil(8) as usize);
    *tail = rest;
    &bytemuck::cast_slice(name)[..len as usize]
}

impl Lines {
    pub(super) const EMPTY: Self = Self { bytes: [0; CAPACITY], len: 0 };

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    pub(super) fn has_room(&self) -> bool {
        self.len + LONGEST_LINE <= CAPACITY
    }

    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        self.bytes[self.len..self.len + bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    #[inline(always)]
    fn key(&mut self, key: &str) {
        self.raw(b",\"");
        self.raw(key.as_bytes());
        self.raw(b"\":");
    }

    fn digits(&mut self, number: u64) {
        self.raw(itoa::Buffer::new().format(number).as_bytes());
    }

    #[inline(always)]
    pub(super) fn number(&mut self, key: &str, number: u64) {
        self.key(key);
        self.digits(number);
    }

    #[inline(always)]
    fn number_or_null(&mut self, key: &str, number: u64) {
        self.key(key);
        if number == u64::MAX { self.raw(b"null") } else { self.digits(number) }
    }

    #[inline(always)]
    fn text(&mut self, key: &str, text: &[u8]) {
        self.key(key);
        self.quoted(text);
    }

    /// Escapes C1 controls as well, so that `cat` on a log cannot steer a terminal.
    fn quoted(&mut self, mut text: &[u8]) {
        self.raw(b"\"");
        let is_plain = |byte: &&u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte);
        let (plain, rest) = text.split_at(text.iter().take_while(is_plain).count());
        self.raw(plain);
        text = rest;
        loop {
            text = match text {
                [] => return self.raw(b"\""),
                [byte @ (b'"' | b'\\'), rest @ ..] => {
                    self.raw(&[b'\\', *byte]);
                    rest
                }
                [code @ (..0x20 | 0x7f), rest @ ..] | [0xc2, code @ 0x80..0xa0, rest @ ..] => {
                    self.raw(b"\\u00");
                    self.raw(&[code >> 4, code & 15].map(|it| b"0123456789abcdef"[it as usize]));
                    rest
                }
                [byte, rest @ ..] => {
                    self.raw(&[*byte]);
                    rest
                }
            };
        }
    }

    #[inline(always)]
    fn step(&mut self, step: u64) {
        self.key("step");
        if (step as i64) < 0 {
            self.raw(b"-");
        }
        self.digits((step as i64).unsigned_abs());
    }

    #[inline(always)]
    fn step_and_operation(&mut self, step: u64, mut tail: &[u64]) {
        self.step(step);
        if let operation @ [_, ..] = take_name(&mut tail) {
            self.text("operation", operation);
        }
        if !tail.is_empty() {
            self.text("account", take_name(&mut tail));
        }
    }

    /// Starts an event's line. `node` is the memory's, and the thread's is given where it differs.
    #[inline(always)]
    pub(super) fn open(&mut self, event: &str, nanos: u64, thread: u64, node: Option<u64>) {
        self.raw(b"{\"event\":\"");
        self.raw(event.as_bytes());
        self.raw(b"\"");
        self.number("ns", nanos);
        self.number("thread", thread >> 32);
        let thread_node = u64::from(thread as u32);
        self.number_or_null("node", node.unwrap_or(thread_node));
        if node.is_some_and(|node| node != thread_node) {
            self.number("thread_node", thread_node);
        }
    }

    pub(super) fn close(&mut self) {
        self.raw(b"}\n");
    }

    pub(super) fn event(&mut self, record: &[u64], nanos: u64) {
        let Some((&[_, what, thread, a, b, c], mut tail)) =
            record.split_first_chunk::<HEAD_WORDS>()
        else {
            return;
        };
        let kind = Kind::ALL[usize::from((what >> 48) as u8)];
        let pool = PoolKind::from_code(what >> 32 & 0xffff);
        let node = match pool {
            _ if kind == Kind::Step => None,
            Some(PoolKind::Unplaced) | None => Some(u64::MAX),
            Some(_) => Some(u64::from(what as u32)),
        };
        self.open(name_of(kind), nanos, thread, node);
        if kind != Kind::Step {
            self.raw(b",\"allocator\":\"");
            self.raw(pool.map_or("external", PoolKind::name).as_bytes());
            self.raw(b"\"");
        }
        match kind {
            Kind::Allocate | Kind::Free | Kind::Resize => {
                self.number("address", a);
                self.number("bytes", b);
                self.step_and_operation(c, tail);
            }
            Kind::DeferFree => {
                self.number("address", a);
                self.raw(b",\"deferred\":true");
                self.step_and_operation(c, tail);
            }
            Kind::Step => {
                self.step(c);
                self.text("handle", take_name(&mut tail));
            }
            Kind::TensorAllocate => {
                self.number("id", tail[0]);
                self.number("address", a);
                self.number("bytes", b);
                self.step(c);
                tail = &tail[1..];
                self.text("kernel", take_name(&mut tail));
                self.text("element_type", take_name(&mut tail));
                self.raw(b",\"shape\":[");
                for (index, &length) in tail.iter().enumerate() {
                    self.raw(&b","[..index.min(1)]);
                    self.digits(length);
                }
                self.raw(b"]");
            }
            Kind::TensorFree => self.number("id", a),
            Kind::TensorOutput => {
                self.number("id", a);
                self.number("index", b);
                self.step(c);
                self.text("kernel", take_name(&mut tail));
            }
            Kind::Grow | Kind::Release => {
                self.number("address", a);
                self.number("bytes", b);
                self.number("held_bytes", c);
            }
            Kind::Wait | Kind::Spill => {
                self.number("bytes", a);
                self.number_or_null(if kind == Kind::Wait { "waited_ns" } else { "to_node" }, b);
                self.step_and_operation(c, tail);
            }
            Kind::Failure => {
                self.number("bytes", a);
                self.number("live_bytes", tail[0]);
                self.number("held_bytes", tail[1]);
                self.number_or_null("limit_bytes", tail[2]);
                self.number("largest_free_bytes", b);
                tail = &tail[3..];
                self.text("cause", take_name(&mut tail));
                self.step_and_operation(c, tail);
            }
        }
        self.close();
    }
}

fn name_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Allocate => "allocate",
        Kind::Free | Kind::DeferFree => "free",
        Kind::Resize => "resize",
        Kind::Step => "step",
        Kind::TensorAllocate => "tensor_allocate",
        Kind::TensorFree => "tensor_free",
        Kind::TensorOutput => "tensor_output",
        Kind::Grow => "grow",
        Kind::Release => "release",
        Kind::Wait => "wait",
        Kind::Spill => "spill",
        Kind::Failure => "failure",
    }
}
