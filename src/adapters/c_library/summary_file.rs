//! The file through which programs report to `numapool run --summary`. The library and the command
//! both compile this.
//!
//! It holds [`MAGIC`] and then native-endian 64-bit words: [`ROWS`] rows of figures, of which the
//! first is for unplaced memory and node N has row N + 1, and then the latest refusal as text.

/// Holds the file's path.
pub const VARIABLE: &str = "NUMAPOOL_SUMMARY_FILE";
/// Ends in the format's version.
pub const MAGIC: [u8; 16] = *b"numapool peaks 2";
/// Linux has at most 1,024 nodes.
pub const ROWS: usize = 1 + 1024;
/// The peaks of live and of held bytes, the limit plus one or zero, and the counts of refusals, of
/// waits and of requests served for other nodes.
pub const COLUMNS: usize = 6;
/// A word that is not zero while a process writes the text, and the text, padded with zeros.
pub const REFUSAL_WORDS: usize = 64;
pub const WORDS: usize = ROWS * COLUMNS + REFUSAL_WORDS;
pub const BYTES: usize = MAGIC.len() + WORDS * size_of::<u64>();
