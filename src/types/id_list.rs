//! The kernel's list format, `0,2-3`, parsed a byte at a time so that it needs no buffer.

use std::ops::RangeInclusive;

/// Far above any kernel's CPU count, and low enough that a mistyped range is cheap to refuse.
pub(super) const MAX_ID: u32 = (1 << 20) - 1;

/// Feeds on bytes and reports each range. Commas and white space separate items.
#[derive(Default)]
pub(crate) struct IdListParser {
    range_start: Option<u32>,
    number: Option<u32>,
    number_ended: bool,
    malformed: bool,
}

impl IdListParser {
    pub(crate) fn feed(&mut self, bytes: &[u8], found: &mut dyn FnMut(RangeInclusive<u32>)) {
        for &byte in bytes {
            if self.malformed {
                return;
            }
            match byte {
                b'0'..=b'9' => {
                    if self.number_ended {
                        self.end_item(found);
                    }
                    let number = self.number.unwrap_or(0) * 10 + u32::from(byte - b'0');
                    self.malformed |= number > MAX_ID;
                    self.number = Some(number);
                }
                b'-' => {
                    self.malformed = self.range_start.is_some() || self.number.is_none();
                    self.range_start = self.number.take();
                    self.number_ended = false;
                }
                b',' => self.end_item(found),
                b' ' | b'\t' | b'\r' | b'\n' | 0 => self.number_ended = self.number.is_some(),
                _ => self.malformed = true,
            }
        }
    }

    /// Returns whether all that was fed was well formed.
    pub(crate) fn finish(mut self, found: &mut dyn FnMut(RangeInclusive<u32>)) -> bool {
        if !self.malformed {
            self.end_item(found);
        }
        !self.malformed
    }

    fn end_item(&mut self, found: &mut dyn FnMut(RangeInclusive<u32>)) {
        self.number_ended = false;
        match (self.range_start.take(), self.number.take()) {
            (None, None) => {}
            (None, Some(id)) => found(id..=id),
            (Some(first), Some(last)) if first <= last => found(first..=last),
            (Some(_), _) => self.malformed = true,
        }
    }
}
