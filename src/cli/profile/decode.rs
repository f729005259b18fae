//! Reads the pprof files that numapool writes.

use std::io::Read;

use flate2::read::GzDecoder;
use prost::Message;

use super::messages;
use super::model::{Binary, Frame, Located, Location, Profile, Sample, Tally};

pub const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// How the message starts: with field 1, the first sample type, which is four bytes long.
pub const PLAIN_MAGIC: [u8; 2] = [0x0a, 0x04];
/// Of the message, and of the names that are copied out of it.
const MOST_BYTES: usize = 256 << 20;

const DAMAGED: &str = "it is damaged or cut short; take the profile again";
const TOO_LARGE: &str = "it holds more than 256 MiB, the most that a profile may";
const FOREIGN: &str = "numapool did not write it; for other profiles use `go tool pprof`";

/// The error ends a sentence that starts with "cannot read FILE:".
pub fn from_gzip(file: impl Read) -> Result<Profile, &'static str> {
    from_plain(GzDecoder::new(file))
}

pub fn from_plain(mut file: impl Read) -> Result<Profile, &'static str> {
    let mut bytes = vec![0; PLAIN_MAGIC.len()];
    file.read_exact(&mut bytes).or(Err(DAMAGED))?;
    if bytes != PLAIN_MAGIC {
        return Err(FOREIGN);
    }
    file.take(MOST_BYTES as u64).read_to_end(&mut bytes).or(Err(DAMAGED))?;
    if bytes.len() > MOST_BYTES {
        return Err(TOO_LARGE);
    }
    let message = messages::Profile::decode(&*bytes).or(Err(DAMAGED))?;
    if message.extras.as_ref().ok_or(FOREIGN)?.version != messages::VERSION {
        return Err("a later version of numapool wrote it; read it with that");
    }
    let mut decoder = Decoder { message: &message, copied_bytes: 0 };
    decoder.profile().ok_or(if decoder.copied_bytes > MOST_BYTES { TOO_LARGE } else { DAMAGED })
}

/// Each method gives `None` for an index or id that is out of range.
struct Decoder<'a> {
    message: &'a messages::Profile,
    copied_bytes: usize,
}

/// In our files, each id is its item's place in the list.
fn index_of<T>(id: u64, list: &[T]) -> Option<usize> {
    (id as usize).checked_sub(1).filter(|&index| index < list.len())
}

impl Decoder<'_> {
    fn text(&mut self, index: i64) -> Option<String> {
        let text = self.message.strings.get(index as usize)?;
        self.copied_bytes += text.len();
        (self.copied_bytes <= MOST_BYTES).then(|| text.clone())
    }

    fn profile(&mut self) -> Option<Profile> {
        let message = self.message;
        let extras = message.extras.as_ref()?;
        let mut ways = [Located::ByPage, Located::ByMapping].into_iter();
        Some(Profile {
            pid: extras.pid,
            time_nanos: message.time_nanos,
            interval: message.period,
            dropped_samples: extras.dropped_samples,
            located: ways.find(|&it| it as u32 == extras.located).unwrap_or_default(),
            notes: message.comments.iter().map(|&it| self.text(it)).collect::<Option<_>>()?,
            binaries: message.mappings.iter().map(|it| self.binary(it)).collect::<Option<_>>()?,
            locations: message
                .locations
                .iter()
                .map(|it| self.location(it))
                .collect::<Option<_>>()?,
            samples: message.samples.iter().map(|it| self.sample(it)).collect::<Option<_>>()?,
        })
    }

    fn binary(&mut self, mapping: &messages::Mapping) -> Option<Binary> {
        let &messages::Mapping { start, end, offset, path, build_id, .. } = mapping;
        Some(Binary { path: self.text(path)?, build_id: self.text(build_id)?, start, end, offset })
    }

    fn location(&mut self, location: &messages::Location) -> Option<Location> {
        let frames = location.lines.iter().map(|line| self.frame(line));
        let frames = frames.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())?;
        let binary = index_of(location.mapping_id, &self.message.mappings);
        Some(Location { address: location.address, binary, frames })
    }

    fn frame(&mut self, line: &messages::Line) -> Option<Frame> {
        let functions = &self.message.functions;
        let function = &functions[index_of(line.function_id, functions)?];
        Some(Frame {
            name: self.text(function.name)?,
            symbol: self.text(function.symbol)?,
            file: self.text(function.file)?,
            line: line.line,
        })
    }

    fn sample(&mut self, sample: &messages::Sample) -> Option<Sample> {
        let [allocated_blocks, allocated_bytes, blocks, bytes] = *sample.values.first_chunk()?;
        let extras = sample.extras.as_ref()?;
        let stack = sample.location_ids.iter().map(|&id| index_of(id, &self.message.locations));
        let mut decoded = Sample {
            stack: stack.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())?,
            wanted_node: extras.wanted_node,
            allocated: Tally { blocks: allocated_blocks, bytes: allocated_bytes },
            live: Tally { blocks, bytes },
            peak: Tally { blocks: extras.peak_blocks, bytes: extras.peak_bytes },
            remote: Tally { blocks: extras.remote_blocks, bytes: extras.remote_bytes },
            ..Sample::default()
        };
        for label in &sample.labels {
            match &*self.text(label.key)? {
                "node" => decoded.node = self.text(label.text)?.parse().ok(),
                "account" => decoded.account = self.text(label.text)?,
                _ => {}
            }
        }
        Some(decoded)
    }
}
