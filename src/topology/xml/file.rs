//! The text of a file, however an editor or a shell saved it.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::types::{ByteSize, MIB};

const MAX_BYTES: usize = 32 * MIB;

/// The error is the cause, as a clause.
pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let text = decode(&read_bytes(path)?);
    let text = text.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
    match text.chars().next() {
        None => Err("the file is empty".to_owned()),
        Some('<') => Ok(text.to_owned()),
        Some(_) => Err("it is not XML".to_owned()),
    }
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, String> {
    // Opening a FIFO would otherwise wait for a writer.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let file = file.map_err(|error| error.to_string())?;
    let metadata = file.metadata().map_err(|error| error.to_string())?;
    if metadata.is_dir() {
        return Err("it is a directory".to_owned());
    }
    if !metadata.is_file() {
        return Err("it is a pipe or a device, not a regular file".to_owned());
    }
    if metadata.len() > MAX_BYTES as u64 {
        let (size, limit) = (ByteSize::new(metadata.len() as usize), ByteSize::new(MAX_BYTES));
        return Err(format!("at {size} it is larger than the limit of {limit}"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    Ok(bytes)
}

/// Everything that is read from an export is ASCII, so other bytes may be lost.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, ..] | [b'<', 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, b'<', ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    }
}
