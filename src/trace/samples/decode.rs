//! Turns the store's records into a [`RawProfile`]. They may be changing, damaged or forged.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, SystemTime};

use super::key::{ADDRESS_BITS, Key, Weight, address_of};
use super::layout::{self, Figures, Header, KEY_WORDS, OCCASION_EXIT, OCCASION_REFUSAL, Word};
use super::raw::{Block, Estimate, Frame, Losses, Object, Occasion, RawProfile, Site};
use crate::types::NodeId;

/// The used part of each table.
pub(super) struct Tables<'a> {
    pub(super) header: &'a Header,
    pub(super) nodes: &'a [layout::Node],
    pub(super) objects: &'a [layout::Object],
    pub(super) sites: &'a [layout::Site],
    pub(super) blocks: &'a [layout::Block],
}

pub(super) fn bytes_of(words: &[Word]) -> impl Iterator<Item = u8> {
    words.iter().flat_map(|word| word.get().to_ne_bytes())
}

fn estimate(weight: Weight) -> Estimate {
    Estimate { blocks: weight.blocks as f64 / Weight::ONE_BLOCK as f64, bytes: weight.bytes }
}

fn object(object: &layout::Object) -> Object {
    Object {
        path: OsString::from_vec(bytes_of(&object.path).take_while(|&it| it != 0).collect()).into(),
        build_id: bytes_of(&object.build_id).take(object.build_id_bytes.usize()).collect(),
        bias: object.bias.get(),
        start: object.code[0].get(),
        end: object.code[1].get().max(object.code[0].get()),
        file_offset: object.file_offset.get(),
    }
}

impl Tables<'_> {
    /// `pid` is for a running process; a dump has its own.
    pub(super) fn decode(&self, pid: Option<u32>) -> RawProfile {
        let header = self.header;
        let time = |nanos: &Word| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.get());
        RawProfile {
            pid: pid.unwrap_or(header.pid.get() as u32),
            occasion: match header.occasion.get() {
                OCCASION_REFUSAL => Occasion::Refusal,
                OCCASION_EXIT => Occasion::Exit,
                _ => Occasion::Asked,
            },
            interval: header.interval.get(),
            is_sampling: header.is_sampling.get() != 0,
            started: time(&header.started),
            taken: if pid.is_some() { SystemTime::now() } else { time(&header.taken) },
            sites: self.sites.iter().map(|site| self.site(site)).collect(),
            blocks: self.blocks.iter().filter_map(|block| self.block(block)).collect(),
            objects: self.objects.iter().map(object).collect(),
            losses: Losses {
                dropped_samples: header.dropped_samples.get(),
                dropped_bytes: header.dropped_bytes.get(),
                samples_without_stack: header.samples_without_stack.get(),
                merged_sites: header.merged_sites.get(),
            },
        }
    }

    fn site(&self, site: &layout::Site) -> Site {
        let words: [u64; KEY_WORDS] = std::array::from_fn(|index| site.key[index].get());
        let key: Key = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words));
        // A key that was being rewritten would mix two stacks.
        let is_whole = key.tags.hash(|index| words[index]) == site.hash.get();
        let tags = if is_whole { key.tags } else { key.tags.without_stack() };
        let frame = |&word: &u64| Frame {
            address: address_of(word),
            object: ((word >> ADDRESS_BITS) as usize)
                .checked_sub(1)
                .filter(|&index| index < self.objects.len()),
        };
        let figures = |it: &Figures| estimate(it.get());
        let node = self.nodes.get(tags.node_index());
        let account = &key.account[..key.account.len().min(tags.account_bytes.into())];
        Site {
            frames: key.frames.iter().take(tags.depth.into()).map(frame).collect(),
            is_cut_short: tags.is_cut_short != 0,
            node: (tags.node_index() as u32).checked_sub(1).map(NodeId::new),
            asker: NodeId::new(tags.asker.into()),
            is_node_named: tags.is_node_named != 0,
            account: String::from_utf8_lossy(account).into_owned(),
            live: figures(&site.live),
            total: figures(&site.total),
            at_peak: figures(node.map_or(&site.live, |node| site.at_peak_of(node))),
        }
    }

    fn block(&self, block: &layout::Block) -> Option<Block> {
        let (address, size, site) = (block.address.get(), block.size.get(), block.site.usize());
        let is_plausible = address != 0 && address.checked_add(size).is_some();
        (is_plausible && site < self.sites.len()).then(|| Block {
            address,
            size,
            site,
            stands_for: estimate(Weight::of(size, block.interval.get())),
        })
    }
}

impl RawProfile {
    /// Adds the samples of another copy of the library, or of another process. Each has had its own
    /// peaks, so their sum is an upper bound.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        let frames = other.sites.iter_mut().flat_map(|site| &mut site.frames);
        frames.flat_map(|frame| &mut frame.object).for_each(|index| *index += self.objects.len());
        other.blocks.iter_mut().for_each(|block| block.site += self.sites.len());
        self.sites.append(&mut other.sites);
        self.blocks.append(&mut other.blocks);
        self.objects.append(&mut other.objects);
        self.is_sampling |= other.is_sampling;
        self.interval = self.interval.max(other.interval);
        self.started = self.started.min(other.started);
        self.taken = self.taken.max(other.taken);
        let (losses, more) = (&mut self.losses, other.losses);
        for (figure, more) in [
            (&mut losses.dropped_samples, more.dropped_samples),
            (&mut losses.dropped_bytes, more.dropped_bytes),
            (&mut losses.samples_without_stack, more.samples_without_stack),
            (&mut losses.merged_sites, more.merged_sites),
        ] {
            *figure = figure.saturating_add(more);
        }
    }
}
