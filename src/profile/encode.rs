//! Writes a profile in pprof's format. The command line includes this file too.

use std::collections::HashMap;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::messages::{self, Label, ProfileExtras, SampleExtras, ValueType};
use super::model::{Frame, Profile, Sample};

/// Those of Go's heap profiles, in the same order.
const SAMPLE_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];

/// The message so far, and where each string and function is in it.
#[derive(Default)]
struct Encoder<'a> {
    message: messages::Profile,
    strings: HashMap<String, i64>,
    functions: HashMap<[&'a str; 3], u64>,
}

impl<'a> Encoder<'a> {
    fn text(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.to_owned()).or_insert_with(|| {
            self.message.strings.push(text.to_owned());
            self.message.strings.len() as i64 - 1
        })
    }

    fn value_type(&mut self, (name, unit): (&str, &str)) -> ValueType {
        ValueType { name: self.text(name), unit: self.text(unit) }
    }

    fn line(&mut self, frame: &'a Frame) -> messages::Line {
        let key = [&*frame.name, &frame.symbol, &frame.file];
        let id = self.message.functions.len() as u64 + 1;
        let function_id = *self.functions.entry(key).or_insert(id);
        if function_id == id {
            let [name, symbol, file] = key.map(|it| self.text(it));
            self.message.functions.push(messages::Function { id, name, symbol, file });
        }
        messages::Line { function_id, line: frame.line }
    }

    fn sample(&mut self, sample: &Sample) -> messages::Sample {
        let Sample { allocated, live, peak, remote, .. } = sample;
        let node = sample.node.map_or("none".to_owned(), |node| node.to_string());
        let labels = [("node", &node), ("account", &sample.account)].into_iter();
        let labels = labels.filter(|(_, text)| !text.is_empty());
        messages::Sample {
            location_ids: sample.stack.iter().map(|&index| id_of(index)).collect(),
            values: vec![allocated.blocks, allocated.bytes, live.blocks, live.bytes],
            labels: labels
                .map(|(key, text)| Label { key: self.text(key), text: self.text(text) })
                .collect(),
            extras: Some(SampleExtras {
                peak_blocks: peak.blocks,
                peak_bytes: peak.bytes,
                remote_blocks: remote.blocks,
                remote_bytes: remote.bytes,
                wanted_node: sample.wanted_node,
            }),
        }
    }
}

fn id_of(index: usize) -> u64 {
    index as u64 + 1
}

/// Compressed with gzip, as pprof's files are.
pub(super) fn to_pprof(profile: &Profile) -> Vec<u8> {
    let mut encoder = Encoder::default();
    // The format demands that the first string is empty.
    encoder.text("");
    // While the indices are one byte each, so that every file starts alike.
    let sample_types = SAMPLE_TYPES.map(|it| encoder.value_type(it)).into();
    for (index, binary) in profile.binaries.iter().enumerate() {
        let (path, build_id) = (encoder.text(&binary.path), encoder.text(&binary.build_id));
        encoder.message.mappings.push(messages::Mapping {
            id: id_of(index),
            start: binary.start,
            end: binary.end,
            offset: binary.offset,
            path,
            build_id,
            has_functions: false,
        });
    }
    for (index, location) in profile.locations.iter().enumerate() {
        // For the others, pprof itself looks for a copy with symbols.
        if let Some(binary) = location.binary.filter(|_| !location.frames[0].symbol.is_empty()) {
            encoder.message.mappings[binary].has_functions = true;
        }
        let lines = location.frames.iter().map(|frame| encoder.line(frame)).collect();
        encoder.message.locations.push(messages::Location {
            id: id_of(index),
            mapping_id: location.binary.map_or(0, id_of),
            address: location.address,
            lines,
        });
    }
    let message = messages::Profile {
        sample_types,
        default_sample_type: encoder.text("inuse_space"),
        samples: profile.samples.iter().map(|sample| encoder.sample(sample)).collect(),
        period_type: Some(encoder.value_type(("space", "bytes"))),
        time_nanos: profile.time_nanos,
        period: profile.interval,
        comments: profile.notes.iter().map(|note| encoder.text(note)).collect(),
        extras: Some(ProfileExtras {
            version: messages::VERSION,
            pid: profile.pid,
            dropped_samples: profile.dropped_samples,
            located: profile.located as u32,
        }),
        ..encoder.message
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    let written = gzip.write_all(&message.encode_to_vec());
    written.and_then(|()| gzip.finish()).expect("a Vec takes every write")
}
