//! Turns raw stacks into named ones that start where the program called the allocator.

use std::collections::{BTreeSet, HashMap};

use super::files::{Files, hex};
use super::model::{Binary, Frame, Location};
use super::runtime::{crates_of, is_runtime};
use super::symbols;
use crate::trace::samples::{self, Object, RawProfile, Site};

/// The compiler's shims for a global allocator, and the functions of `numapool.h`.
const ENTRY_PREFIXES: [&str; 4] = ["__rust_alloc", "__rust_realloc", "__rustc::", "numapool_"];

pub(super) struct Stacks {
    pub(super) binaries: Vec<Binary>,
    pub(super) locations: Vec<Location>,
    named: HashMap<samples::Frame, Location>,
    /// Where numapool's source was when it was compiled, ending in `src/`.
    source_roots: BTreeSet<String>,
    /// The index in `locations` of each call, less so many of its innermost frames.
    indices: HashMap<(samples::Frame, usize), usize>,
}

impl Stacks {
    const NO_STACK: usize = 0;
    const CUT_SHORT: usize = 1;

    pub(super) fn new(raw: &RawProfile, files: &Files) -> Self {
        let binaries: Vec<_> = raw.objects.iter().map(binary_of).collect();
        let mut addresses: HashMap<Option<usize>, BTreeSet<u64>> = HashMap::new();
        for call in raw.sites.iter().flat_map(|site| &site.frames) {
            addresses.entry(call.object).or_default().insert(call.address);
        }
        let mut named = HashMap::new();
        for (binary, addresses) in addresses {
            let object = binary.map(|index| &raw.objects[index]);
            let bias = object.map_or(0, |object| object.bias);
            let offsets: Vec<_> = addresses.iter().map(|it| it.wrapping_sub(bias)).collect();
            let found = object.map(|object| symbols::look_up(&files.of(object), &offsets));
            let mut found = found.into_iter().flatten();
            for (address, offset) in addresses.into_iter().zip(offsets) {
                let frames = found.next().filter(|frames| !frames.is_empty());
                let frames = frames.unwrap_or_else(|| {
                    let file = binary.map(|index| format!("{}+", binaries[index].file_name()));
                    let name = format!("{}{offset:#x}", file.unwrap_or_default());
                    vec![Frame { name, ..Frame::default() }]
                });
                let call = samples::Frame { address, object: binary };
                named.insert(call, Location { address, binary, frames });
            }
        }
        let frames = named.values().flat_map(|location| &location.frames);
        Self {
            binaries,
            locations: ["(no stack)", "(stack cut short)"].map(Location::remark).into(),
            source_roots: frames.filter_map(source_root).collect(),
            named,
            indices: HashMap::new(),
        }
    }

    /// Indices into `locations`, innermost first.
    pub(super) fn of(&mut self, site: &Site) -> Vec<usize> {
        let mut to_skip = self.allocator_frames(site);
        let mut stack = Vec::new();
        for &call in &site.frames {
            let location = &self.named[&call];
            if to_skip >= location.frames.len() {
                to_skip -= location.frames.len();
                continue;
            }
            stack.push(*self.indices.entry((call, to_skip)).or_insert_with(|| {
                let frames = location.frames[to_skip..].to_vec();
                self.locations.push(Location { frames, ..*location });
                self.locations.len() - 1
            }));
            to_skip = 0;
        }
        if stack.is_empty() {
            stack.push(Self::NO_STACK);
        } else if site.is_cut_short {
            stack.push(Self::CUT_SHORT);
        }
        stack
    }

    /// How many of the innermost frames are ours, or the runtime's between ours. One of ours beyond
    /// a frame of the program, such as a worker's start, is part of the program's stack.
    fn allocator_frames(&self, site: &Site) -> usize {
        let frames = site.frames.iter().map(|call| &self.named[call]).flat_map(|location| {
            let binary = location.binary.map(|index| &self.binaries[index]);
            location.frames.iter().map(move |frame| (frame, binary))
        });
        let mut count = 0;
        for (index, (frame, binary)) in frames.enumerate() {
            if self.is_allocator(frame, binary) {
                count = index + 1;
            } else if !is_runtime(frame, binary) {
                break;
            }
        }
        count
    }

    fn is_allocator(&self, frame: &Frame, binary: Option<&Binary>) -> bool {
        binary.is_some_and(|binary| binary.file_name().contains("libnumapool"))
            || crates_of(&frame.name).any(|it| it == "numapool")
            || ENTRY_PREFIXES.iter().any(|it| frame.name.starts_with(it))
            || self.source_roots.iter().any(|it| frame.file.starts_with(it))
    }
}

/// With only line tables, an inlined function has a bare name. Every stack starts in the sampler,
/// whose name is whole, and so shows which files are ours.
fn source_root(frame: &Frame) -> Option<String> {
    frame.name.starts_with("numapool::trace::").then_some(())?;
    Some(format!("{}src/", frame.file.rsplit_once("src/trace/")?.0))
}

fn binary_of(object: &Object) -> Binary {
    Binary {
        path: object.path.to_string_lossy().into_owned(),
        build_id: hex(&object.build_id),
        start: object.start,
        end: object.end,
        offset: object.file_offset,
    }
}
