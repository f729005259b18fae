//! Keeps samples, by site and by address, in tables of fixed size.

use std::sync::atomic::AtomicU64;

use super::key::{Key, Tags, Weight, mix};
use super::layout::{
    Block, Figures, MAGIC, MOST_BLOCKS, MOST_SITES, Node, Record, Site, Store, VERSION, Word,
    set_bytes,
};
use crate::os::{Errno, LeafLock, process, sys};

/// Held for every change but those of the rule cache, and never while a stack is walked.
pub(super) static WRITING: LeafLock<()> = LeafLock::new(());

/// With more sites than this, those of accounts that hold nothing are reused. Otherwise an account
/// for each request would fill the table.
pub(super) const MANY_SITES: usize = 4096;
/// The rest of the table is kept for sites without a stack, so that the totals stay right.
pub(super) const MOST_SITES_WITH_STACKS: usize = MOST_SITES - 1024;
/// The most sites that one sample looks at for one to reuse.
const REUSE_TRIES: usize = 16;

impl Figures {
    pub(super) fn get(&self) -> Weight {
        Weight { blocks: self.blocks.get(), bytes: self.bytes.get() }
    }

    fn set(&self, weight: Weight) {
        self.blocks.set(weight.blocks);
        self.bytes.set(weight.bytes);
    }

    fn add(&self, weight: Weight) {
        self.blocks.add(weight.blocks);
        self.bytes.add(weight.bytes);
    }
}

/// The link in a hash chain that leads to the first record that `is_wanted`, and that record's index.
fn search<'a, T>(
    mut link: &'a Word,
    table: &'a [T],
    next: impl Fn(&T) -> &Word,
    is_wanted: impl Fn(&T) -> bool,
) -> Option<(&'a Word, usize)> {
    loop {
        let index = link.usize().checked_sub(1)?;
        let record = table.get(index)?;
        if is_wanted(record) {
            return Some((link, index));
        }
        link = next(record);
    }
}

impl Store {
    /// An empty store that is never unmapped.
    pub(super) fn map() -> Result<&'static Self, Errno> {
        let words: &[AtomicU64; Self::WORDS] = sys::map_words()?;
        sys::keep_to_small_pages(words);
        let store = &Self::all_in(words)[0];
        let header = &store.image.header;
        set_bytes(&header.magic, &MAGIC);
        header.version.set(VERSION);
        header.started.set(process::calendar_nanos());
        Ok(store)
    }

    /// Returns whether there was room.
    pub(super) fn add(&self, key: &Key, address: u64, size: u64, interval: u64) -> bool {
        let (header, weight) = (&self.image.header, Weight::of(size, interval));
        let hash = key.tags.hash(|index| key.word(index));
        let _writing = WRITING.lock();
        // A pool that is closed takes its blocks along without freeing each.
        self.remove_locked(address);
        let has_room = self.free_blocks.get() != 0 || header.blocks.get() < MOST_BLOCKS;
        let Some(index) = has_room.then(|| self.site_for(key, hash)).flatten() else {
            header.dropped_samples.add(1);
            header.dropped_bytes.add(weight.bytes);
            return false;
        };
        self.latest_site.set(index as u64);
        let (site, node) = self.before_change(index);
        site.live.add(weight);
        site.total.add(weight);
        node.live_bytes.add(weight.bytes);
        if node.live_bytes.get() > node.peak_bytes.get() {
            node.peak_bytes.set(node.live_bytes.get());
            node.peaks.add(1);
        }

        let used = header.blocks.get();
        let place = self.free_blocks.usize().checked_sub(1).unwrap_or(used);
        let (block, chain) = (&self.image.blocks[place], self.block_chain(address));
        self.free_blocks.set(block.next.get());
        block.size.set(size);
        block.interval.set(interval);
        block.site.set(index as u64);
        block.address.set(address);
        block.next.set(chain.get());
        chain.set(place as u64 + 1);
        header.blocks.set(used.max(place + 1));
        true
    }

    /// Returns whether the block was a sample.
    pub(super) fn remove(&self, address: u64) -> bool {
        // The caller owns the block, so a sample of it was linked in before, and keeps its chain
        // from being empty.
        self.block_chain(address).get() != 0 && {
            let _writing = WRITING.lock();
            self.remove_locked(address)
        }
    }

    fn remove_locked(&self, address: u64) -> bool {
        let (chain, blocks) = (self.block_chain(address), &self.image.blocks);
        let is_wanted = |block: &Block| block.address.get() == address;
        let Some((link, place)) = search(chain, blocks, |it| &it.next, is_wanted) else {
            return false;
        };
        let block = &blocks[place];
        link.set(block.next.get());
        block.address.set(0);
        block.next.set(self.free_blocks.get());
        self.free_blocks.set(place as u64 + 1);

        let weight = Weight::of(block.size.get(), block.interval.get());
        let (site, node) = self.before_change(block.site.usize());
        site.live.blocks.subtract(weight.blocks);
        site.live.bytes.subtract(weight.bytes);
        node.live_bytes.subtract(weight.bytes);
        true
    }

    fn block_chain(&self, address: u64) -> &Word {
        &self.block_chains[mix(0, address) as usize % self.block_chains.len()]
    }

    fn site_chain(&self, hash: u64) -> &Word {
        &self.site_chains[hash as usize % self.site_chains.len()]
    }

    fn site_and_node(&self, index: usize) -> (&Site, &Node) {
        let site = &self.image.sites[index];
        (site, &self.image.nodes[Tags::of(&site.key).node_index()])
    }

    /// Notes what a site held at its node's peak, before that can no longer be told.
    fn before_change(&self, index: usize) -> (&Site, &Node) {
        let (site, node) = self.site_and_node(index);
        site.at_peak.set(site.at_peak_of(node).get());
        site.peaks.set(node.peaks.get());
        (site, node)
    }

    fn find_site(&self, hash: u64) -> Option<(&Word, usize)> {
        let is_wanted = |site: &Site| site.hash.get() == hash;
        search(self.site_chain(hash), &self.image.sites, |it| &it.next, is_wanted)
    }

    fn site_for(&self, key: &Key, hash: u64) -> Option<usize> {
        if let Some((_, index)) = self.find_site(hash) {
            return Some(index);
        }
        let header = &self.image.header;
        let reused = (header.sites.get() >= MANY_SITES).then(|| self.reuse_site(hash)).flatten();
        let used = header.sites.get();
        if let Some(index) = reused.or((used < MOST_SITES_WITH_STACKS).then_some(used)) {
            self.name_site(index, key.tags, |index| key.word(index));
            return Some(index);
        }
        self.site_without_stack(key.tags).inspect(|_| header.samples_without_stack.add(1))
    }

    fn site_without_stack(&self, tags: Tags) -> Option<usize> {
        let (tags, used) = (tags.without_stack(), self.image.header.sites.get());
        self.find_site(tags.hash(|_| 0)).map(|(_, index)| index).or_else(|| {
            (used < MOST_SITES).then_some(used).inspect(|&new| self.name_site(new, tags, |_| 0))
        })
    }

    /// Gives a site that is in no chain its key.
    fn name_site(&self, index: usize, tags: Tags, word: impl Fn(usize) -> u64) {
        let (header, site, hash) = (&self.image.header, &self.image.sites[index], tags.hash(&word));
        tags.write(&site.key, word);
        site.hash.set(hash);
        site.peaks.set(0);
        site.next.set(self.site_chain(hash).get());
        self.site_chain(hash).set(index as u64 + 1);
        header.nodes.set(header.nodes.get().max(tags.node_index() + 1));
        header.sites.set(header.sites.get().max(index + 1));
    }

    /// Frees a site that has nothing live, now or at the peak. Its total goes to the same stack
    /// without an account, or once the table is full to the site without a stack.
    fn reuse_site(&self, wanted: u64) -> Option<usize> {
        let header = &self.image.header;
        let is_full = header.sites.get() >= MOST_SITES_WITH_STACKS;
        (0..REUSE_TRIES).find_map(|_| {
            let index = (self.hand.usize() + 1) % header.sites.get();
            self.hand.set(index as u64);
            let (site, node) = self.site_and_node(index);
            let tags = Tags::of(&site.key);
            if site.live.blocks.get() != 0 || site.at_peak_of(node).blocks.get() != 0 {
                return None;
            }
            let word = |index: usize| site.key[index].get();
            let heir = if tags.account_bytes > 0 {
                // The wanted site is about to be made, and must not be made twice.
                let heir = Some(tags.without_account().hash(word)).filter(|&it| it != wanted)?;
                self.find_site(heir).map(|(_, heir)| heir)
            } else if is_full && tags.depth > 0 {
                Some(self.site_without_stack(tags)?)
            } else {
                return None;
            };
            self.find_site(site.hash.get())?.0.set(site.next.get());
            header.merged_sites.add(1);
            let nothing = Weight { blocks: 0, bytes: 0 };
            site.at_peak.set(nothing);
            let Some(heir) = heir else {
                self.name_site(index, tags.without_account(), word);
                return None;
            };
            self.image.sites[heir].total.add(site.total.get());
            site.total.set(nothing);
            Some(index)
        })
    }
}
