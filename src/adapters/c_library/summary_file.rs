//! The file through which programs report their peaks to `numapool run --summary`. The library and
//! the command both compile this.
//!
//! It holds [`MAGIC`] and then rows of two native-endian 64-bit words: the peaks of live and of
//! held bytes. The first row is for unplaced memory, and node N has row N + 1.

/// Holds the file's path.
pub const VARIABLE: &str = "NUMAPOOL_SUMMARY_FILE";
/// Ends in the format's version.
pub const MAGIC: [u8; 16] = *b"numapool peaks 1";
/// Linux has at most 1,024 nodes.
pub const ROWS: usize = 1 + 1024;
pub const BYTES: usize = MAGIC.len() + ROWS * size_of::<[u64; 2]>();
