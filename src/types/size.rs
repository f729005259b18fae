//! Sizes as people write them.

use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;

use super::Error;

const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/// A number of bytes that parses from `512M`, `1.5GiB` or `2 gb` (all binary) and prints as
/// `1.5 GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(usize);

impl ByteSize {
    /// Wraps a number of bytes.
    pub const fn new(bytes: usize) -> Self {
        Self(bytes)
    }

    /// The number of bytes.
    pub const fn get(self) -> usize {
        self.0
    }

    /// Parses without allocating, for settings read inside the allocator.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let shift = 10 * unit_rank(unit)?;
        let (digits, scale) = decimal(number.trim_end())?;
        let scaled = digits.checked_mul(1 << shift)?;
        if shift == 0 && scaled % scale != 0 {
            return None;
        }
        usize::try_from(scaled.div_ceil(scale)).ok().map(Self)
    }
}

fn unit_rank(unit: &str) -> Option<usize> {
    let is_one_of =
        |text: &str, names: &[&str]| names.iter().any(|name| text.eq_ignore_ascii_case(name));
    if is_one_of(unit, &["", "b", "byte", "bytes"]) {
        return Some(0);
    }
    let (prefix, rest) = unit.split_at_checked(1)?;
    let rank = UNITS.iter().position(|name| name[..1].eq_ignore_ascii_case(prefix))?;
    (rank > 0 && is_one_of(rest, &["", "b", "i", "ib"])).then_some(rank)
}

/// A decimal number as its digits and the power of ten that divides them.
pub(crate) fn decimal(text: &str) -> Option<(u128, u128)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut digits = None;
    for character in whole.chars().filter(|&c| c != '_').chain(fraction.chars()) {
        let digit = u128::from(character.to_digit(10)?);
        digits = Some(digits.unwrap_or(0u128).checked_mul(10)?.checked_add(digit)?);
    }
    Some((digits?, 10u128.checked_pow(u32::try_from(fraction.len()).ok()?)?))
}

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let expected = "a size below 16 EiB; write it like 4096, 512M or 1.5GiB";
        Self::parse(text).ok_or_else(|| Error::invalid(text, expected))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = self.0.max(1).ilog2() as usize / 10;
        let unit_bytes = 1usize << (10 * rank);
        let decimals = usize::from(!self.0.is_multiple_of(unit_bytes));
        // On the stack, because a refusal is described inside `malloc`.
        let mut text = io::Cursor::new([0; 16]);
        let number = self.0 as f64 / unit_bytes as f64;
        write!(text, "{number:.decimals$} {}", UNITS[rank]).or(Err(fmt::Error))?;
        f.pad(str::from_utf8(&text.get_ref()[..text.position() as usize]).or(Err(fmt::Error))?)
    }
}

/// A quantity of memory: bytes, or a share of a whole that the setting names.
///
/// A `usize` converts to bytes. Text parses as a [`ByteSize`] or as a percentage, such as `80%`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Amount {
    /// This many bytes.
    Bytes(usize),
    /// This share of the whole, from 0.0 to 1.0.
    Share(f64),
}

impl Amount {
    pub(crate) fn of(self, whole: usize) -> usize {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Share(share) => (whole as f64 * share) as usize,
        }
    }

    pub(crate) fn validate(self, setting: &str) -> Result<(), Error> {
        match self {
            Self::Share(share) if !(0.0..=1.0).contains(&share) => Err(Error::invalid(
                &share.to_string(),
                format_args!("a share for {setting}; give a number from 0.0 to 1.0"),
            )),
            _ => Ok(()),
        }
    }

    /// Parses without allocating, for settings read inside the allocator.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let Some(percent) = text.trim().strip_suffix('%') else {
            return ByteSize::parse(text).map(Self::from);
        };
        let (digits, scale) = decimal(percent.trim_end())?;
        let share = digits as f64 / scale as f64 / 100.0;
        (share <= 1.0).then_some(Self::Share(share))
    }
}

impl From<usize> for Amount {
    fn from(bytes: usize) -> Self {
        Self::Bytes(bytes)
    }
}

impl From<ByteSize> for Amount {
    fn from(size: ByteSize) -> Self {
        Self::Bytes(size.0)
    }
}

impl FromStr for Amount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let expected = "a size or a share up to 100%; write it like 512M, 1.5GiB or 80%";
        Self::parse(text).ok_or_else(|| Error::invalid(text, expected))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{GIB, MIB};

    #[test]
    fn sizes_read_as_people_type_them() {
        for (typed, bytes) in [
            ("512M", 512 * MIB),
            ("1.5GiB", 3 * GIB / 2),
            (" 2 gb\n", 2 * GIB),
            ("2\u{a0}Gi", 2 * GIB),
            (".5k", 512),
            ("1_000 bytes", 1000),
            ("0", 0),
            ("18446744073709551615", usize::MAX),
        ] {
            assert_eq!(typed.parse::<ByteSize>().unwrap().get(), bytes, "{typed}");
        }
    }

    #[test]
    fn ambiguous_and_oversize_text_is_refused() {
        for typed in ["", "M", "-1", "1,5G", "1.5", "16E", "1e3", "4 bb", "1 é", "1.2.3M"] {
            assert!(typed.parse::<ByteSize>().is_err(), "{typed}");
        }
    }

    #[test]
    fn sizes_print_in_the_largest_unit() {
        let printed = [0, 1023, 1024, 3 * GIB / 2].map(|bytes| ByteSize::new(bytes).to_string());
        assert_eq!(printed, ["0 B", "1023 B", "1 KiB", "1.5 GiB"]);
    }

    #[test]
    fn amounts_are_sizes_or_percentages() {
        assert_eq!("12.5 %".parse::<Amount>().unwrap().of(800), 100);
        assert_eq!("1k".parse::<Amount>().unwrap().of(800), 1024);
        assert!("101%".parse::<Amount>().is_err());
        assert!(Amount::Share(f64::NAN).validate("the limit").is_err());
    }
}
