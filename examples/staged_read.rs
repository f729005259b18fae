//! Reads a file through io_uring into staged buffers, and hands them on as `Bytes`.
//!
//! ```sh
//! cargo run --release --features bytes,io-uring --example staged_read -- FILE [DEVICE]
//! ```
//!
//! The checksum is the one that `cksum FILE` prints.

use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::fs::File;
use std::process::ExitCode;

use bytes::Bytes;
use numapool::staging::{Ring, StagingPool};
use numapool::{ByteSize, ProcessState};

const CHUNK: usize = 128 << 10;
const DEPTH: usize = 8;
/// The consumer keeps this many chunks, which makes the pool grow.
const BACKLOG: usize = 24;

/// What one pass over a file did.
#[derive(Debug, Default)]
pub struct Summary {
    pub checksum: u32,
    pub bytes: u64,
    pub most_held: usize,
    pub trimmed: usize,
}

/// Reads all of `file`, with a trim half way while other reads are in flight.
pub fn read_staged(file: &File, device: Option<&str>) -> Result<Summary, Box<dyn Error>> {
    let state = ProcessState::new()?;
    let mut ring = Ring::new(DEPTH as u32)?;
    let builder = match device {
        Some(device) => StagingPool::near(&state, device),
        None => StagingPool::on(&state, state.local_pool()?.node()),
    };
    let pool = builder.zeroed(false).build(ring.fixed_buffers())?;
    pool.reserve(DEPTH, CHUNK)?;

    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err("not a regular file".into());
    }
    // The last is short or empty, which shows that the file ends where it says.
    let chunks = metadata.len() / CHUNK as u64 + 1;
    let (mut summary, mut crc) = (Summary::default(), Crc::new());
    let (mut arrived, mut backlog) = (BTreeMap::new(), VecDeque::new());
    let mut started = 0;
    for chunk in 0..chunks {
        while started < chunks.min(chunk + DEPTH as u64) {
            ring.read(file, started * CHUNK as u64, pool.try_acquire(CHUNK)?);
            started += 1;
        }
        summary.most_held = summary.most_held.max(pool.held_bytes());
        if chunk == chunks / 2 {
            backlog.clear();
            summary.trimmed = pool.trim();
        }
        // Ids count up from 0, so they are the chunks' numbers.
        let bytes = loop {
            if let Some(bytes) = arrived.remove(&chunk) {
                break bytes;
            }
            let completion = ring.wait()?.expect("the chunk was started");
            arrived.insert(completion.id, Bytes::from(completion.into_transferred()?));
        };
        if bytes.len() as u64 != (metadata.len() - summary.bytes).min(CHUNK as u64) {
            return Err("its length is not the one that it reported".into());
        }
        crc.add(&bytes);
        summary.bytes += bytes.len() as u64;
        backlog.push_front(bytes);
        backlog.truncate(BACKLOG);
    }
    Ok(Summary { checksum: crc.finish(summary.bytes), ..summary })
}

/// The CRC of POSIX `cksum`.
struct Crc {
    table: [u32; 256],
    value: u32,
}

impl Crc {
    fn new() -> Self {
        let shift = |crc: u32, _| (crc << 1) ^ ((crc >> 31) * 0x04c1_1db7);
        Self {
            table: std::array::from_fn(|byte| (0..8).fold((byte as u32) << 24, shift)),
            value: 0,
        }
    }

    fn add(&mut self, bytes: &[u8]) {
        for byte in bytes {
            let index = usize::from((self.value >> 24) as u8 ^ byte);
            self.value = (self.value << 8) ^ self.table[index];
        }
    }

    fn finish(mut self, len: u64) -> u32 {
        self.add(&len.to_le_bytes()[..8 - len.leading_zeros() as usize / 8]);
        !self.value
    }
}

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let (Some(path), device, None) = (arguments.next(), arguments.next(), arguments.next()) else {
        eprintln!("usage: staged_read FILE [DEVICE]");
        return ExitCode::from(2);
    };
    let device = device.as_ref().map(|device| device.to_string_lossy());
    let file = File::open(&path).map_err(Box::from);
    match file.and_then(|file| read_staged(&file, device.as_deref())) {
        Ok(Summary { checksum, bytes, most_held, trimmed }) => {
            println!("{checksum} {bytes}");
            let (held, trimmed) = (ByteSize::new(most_held), ByteSize::new(trimmed));
            eprintln!("the pool grew to {held}, and a trim half way gave back {trimmed}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("cannot read {path:?}: {error}");
            ExitCode::FAILURE
        }
    }
}
