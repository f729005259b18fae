//! The programs and libraries that stacks have passed through.
//!
//! Nothing tells the allocator of a `dlclose`, and the next `dlopen` often gets the same addresses.
//! So a walk checks that an object is still there before it uses what is known of it.

use std::ops::Range;

use super::key::mix;
use super::layout::{Object, Store, Word, set_bytes};
use super::store::WRITING;
use crate::os::loader::{self, Loaded, Unreadable};
use crate::os::peek::{self, Window};
use crate::os::text::StackText;

fn range([start, end]: &[Word; 2]) -> Range<usize> {
    start.usize()..end.usize()
}

fn set_range([start, end]: &[Word; 2], range: &Range<usize>) {
    start.set(range.start as u64);
    end.set(range.end as u64);
}

/// The fingerprint of an object without a build id: a hash of the start of its file, which has its
/// sizes and first names, and of the start of its unwinding tables.
#[inline(never)]
fn hash_of_contents(head: usize, tables: usize, end_of_segment: usize) -> u64 {
    let memory = Window::new();
    // What follows the segment may be data that changes.
    let ends = [
        head.saturating_add(1024),
        tables.saturating_add(1024).min(end_of_segment.saturating_sub(31)),
    ];
    let addresses = (head..ends[0]).step_by(32).chain((tables..ends[1]).step_by(32));
    addresses.map_while(|address| memory.read::<[u64; 4]>(address)).flatten().fold(0, mix)
}

impl Object {
    #[inline]
    pub(super) fn is_still_loaded(&self) -> bool {
        let fingerprint = self.fingerprint.get();
        match self.build_id_address.usize() {
            _ if self.is_permanent.get() != 0 => true,
            0 => {
                hash_of_contents(
                    self.head.usize(),
                    self.tables.usize(),
                    range(&self.tables_segment).end,
                ) == fingerprint
            }
            build_id => peek::holds(build_id, fingerprint as u32) == Some(true),
        }
    }

    /// The segment with its unwinding tables, which `memory` reads the fastest way that is safe.
    pub(super) fn open_tables(&self, memory: &mut Window) -> Range<usize> {
        if self.is_permanent.get() != 0 {
            // SAFETY: `add_object` took the range from a readable segment of an object that is
            // never unloaded.
            unsafe { memory.trust(range(&self.tables_segment)) };
        }
        range(&self.tables_segment)
    }
}

impl Store {
    /// The index of the object whose code holds `address`. `None` if the loader knows none, or if
    /// the table is full.
    pub(super) fn object_at(&self, address: usize) -> Result<Option<usize>, Unreadable> {
        let known = &self.image.objects[..self.image.header.objects.get()];
        let is_there = |it: &Object| range(&it.code).contains(&address) && it.is_still_loaded();
        known.iter().rposition(is_there).map_or_else(|| self.ask_loader(address), |it| Ok(Some(it)))
    }

    #[inline(never)]
    fn ask_loader(&self, address: usize) -> Result<Option<usize>, Unreadable> {
        let memory = Window::new();
        // Spares the walk of the loader's list for each sample whose stack ends in rubbish.
        peek::holds(address & !3, 0).ok_or(Unreadable)?;
        loader::find(&memory, address)?.map_or(Ok(None), |loaded| self.add_object(&memory, &loaded))
    }

    #[inline(never)]
    fn add_object(&self, memory: &Window, loaded: &Loaded) -> Result<Option<usize>, Unreadable> {
        let mut build_id = [0; 64];
        let build_id = &mut build_id[..loaded.build_id.len().min(64)];
        memory.copy(loaded.build_id.start, build_id).ok_or(Unreadable)?;
        let (build_id_address, fingerprint) = match build_id.first_chunk() {
            Some(&word) => (loaded.build_id.start, u32::from_ne_bytes(word).into()),
            None => (0, hash_of_contents(loaded.head, loaded.tables, loaded.tables_segment.end)),
        };
        let mut path = StackText::new();
        loaded.path(memory, &mut path);

        let _writing = WRITING.lock();
        let (objects, count) = (&self.image.objects, &self.image.header.objects);
        let index = count.get();
        let is_same =
            |it: &Object| range(&it.code) == loaded.code && it.fingerprint.get() == fingerprint;
        if let Some(added_meanwhile) = objects[..index].iter().rposition(is_same) {
            return Ok(Some(added_meanwhile));
        }
        let Some(object) = objects.get(index) else { return Ok(None) };
        object.bias.set(loaded.bias as u64);
        set_range(&object.code, &loaded.code);
        object.file_offset.set(loaded.file_offset as u64);
        object.head.set(loaded.head as u64);
        object.tables.set(loaded.tables as u64);
        set_range(&object.tables_segment, &loaded.tables_segment);
        object.is_permanent.set(loaded.is_permanent.into());
        object.build_id_address.set(build_id_address as u64);
        object.build_id_bytes.set(build_id.len() as u64);
        object.fingerprint.set(fingerprint);
        set_bytes(&object.build_id, build_id);
        set_bytes(&object.path, path.as_bytes());
        count.set(index + 1);
        Ok(Some(index))
    }
}
