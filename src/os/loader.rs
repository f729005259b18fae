//! Finds the loaded object that holds an address, without the loader's lock.
//!
//! It follows the list that the loader keeps for debuggers. Another thread may be changing that
//! list, so every read goes through a [`Window`], and what it finds is checked against the object's
//! own headers.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::c_runtime::auxiliary_value;
use super::peek::Window;
use super::sys;
use super::text::StackText;

/// Ends the walk of a list that a change has made look circular.
const MOST_LINKS: usize = 16384;
const ELF_HEADER_BYTES: usize = 64;

/// `Elf64_Phdr`
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical_address: usize,
    file_bytes: usize,
    bytes: usize,
    align: usize,
}

/// The public part of `struct link_map`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Link {
    bias: usize,
    name: usize,
    dynamic: usize,
    next: usize,
}

/// An object's program headers.
#[derive(Clone, Copy)]
struct Headers {
    address: usize,
    count: usize,
    bias: usize,
}

pub(crate) struct Loaded {
    pub(crate) bias: usize,
    pub(crate) code: Range<usize>,
    /// Where `code` starts in the file.
    pub(crate) file_offset: usize,
    /// Where the start of the file is in memory.
    pub(crate) head: usize,
    /// Where `.eh_frame_hdr` is, or 0.
    pub(crate) tables: usize,
    /// The readable segment that holds `tables`.
    pub(crate) tables_segment: Range<usize>,
    /// Empty if it has none.
    pub(crate) build_id: Range<usize>,
    /// It came with the program, so it is never unloaded.
    pub(crate) is_permanent: bool,
    /// Where the loader has its name; `None` for the program.
    name: Option<usize>,
}

/// Memory that had to be read is not there, perhaps only for the moment.
pub(crate) struct Unreadable;

impl Headers {
    fn of_program(memory: &Window) -> Option<Self> {
        let (address, count) = (auxiliary_value(libc::AT_PHDR), auxiliary_value(libc::AT_PHNUM));
        let unbiased = Self { address, count, bias: 0 };
        // A static program does not say where its headers are. They follow the ELF header.
        let linked_at = match unbiased.first(memory, libc::PT_PHDR) {
            Some(headers) => headers.start,
            None => unbiased.first(memory, libc::PT_LOAD)?.start + ELF_HEADER_BYTES,
        };
        Some(Self { bias: address.wrapping_sub(linked_at), ..unbiased })
    }

    fn of_library(memory: &Window, link: Link) -> Option<Self> {
        // Libraries are linked at 0, so the bias is where the ELF header is.
        memory.read::<[u8; 4]>(link.bias).filter(|magic| magic == b"\x7fELF")?;
        let address = link.bias.checked_add(memory.read(link.bias + 32)?)?;
        let count = memory.read::<u16>(link.bias + 56)?.into();
        let headers = Self { address, count, bias: link.bias };
        (headers.first(memory, libc::PT_DYNAMIC)?.start == link.dynamic).then_some(headers)
    }

    /// The segments of one kind, and where each is in memory.
    fn all(self, memory: &Window, kind: u32) -> impl Iterator<Item = (Segment, Range<usize>)> {
        let at = move |index| self.address.checked_add(index * size_of::<Segment>());
        let segments = (0..self.count).map_while(move |index| memory.read::<Segment>(at(index)?));
        segments.filter(move |segment| segment.kind == kind).map(move |segment| {
            let start = self.bias.wrapping_add(segment.address);
            (segment, start..start.saturating_add(segment.bytes))
        })
    }

    fn first(self, memory: &Window, kind: u32) -> Option<Range<usize>> {
        self.all(memory, kind).next().map(|(_, range)| range)
    }

    fn build_id(self, memory: &Window) -> Option<Range<usize>> {
        const NT_GNU_BUILD_ID: u32 = 3;
        self.all(memory, libc::PT_NOTE).find_map(|(segment, mut notes)| {
            let align = if segment.align == 8 { 8 } else { 4 };
            while !notes.is_empty() {
                let [name_bytes, bytes, kind, name] = memory.read::<[u32; 4]>(notes.start)?;
                let start = (notes.start + 12 + name_bytes as usize).next_multiple_of(align);
                if kind == NT_GNU_BUILD_ID && name.to_ne_bytes() == *b"GNU\0" {
                    return Some(start..start + bytes as usize);
                }
                notes.start = (start + bytes as usize).next_multiple_of(align);
            }
            None
        })
    }

    /// `None` unless `address` is in its code.
    fn describe(self, memory: &Window, address: usize) -> Option<Loaded> {
        let loads = || self.all(memory, libc::PT_LOAD);
        let mut code = loads().filter(|(segment, _)| segment.flags & libc::PF_X != 0);
        let (first, Range { start, end }) = code.next()?;
        let code = start..code.last().map_or(end, |(_, last)| last.end);
        code.contains(&address).then_some(())?;
        let tables = self.first(memory, libc::PT_GNU_EH_FRAME).map_or(0, |range| range.start);
        let holder =
            loads().find(|(it, range)| it.flags & libc::PF_R != 0 && range.contains(&tables));
        Some(Loaded {
            bias: self.bias,
            code,
            file_offset: first.offset,
            head: loads().next()?.1.start,
            tables,
            tables_segment: holder.map_or(0..0, |(_, range)| range),
            build_id: self.build_id(memory).unwrap_or(0..0),
            is_permanent: true,
            name: None,
        })
    }

    /// The first link and the loader's own bias, from the `r_debug` that the program points to.
    fn loaders_list(self, memory: &Window) -> Option<(usize, usize)> {
        const DT_DEBUG: usize = 21;
        let entries = self.first(memory, libc::PT_DYNAMIC)?.step_by(16);
        let mut entries = entries.map_while(|address| memory.read::<[usize; 2]>(address));
        let [_, debug] = entries.find(|&[tag, _]| tag == DT_DEBUG)?;
        let [_version, first, _breakpoint, _state, loader] = memory.read::<[usize; 5]>(debug)?;
        Some((first, loader))
    }
}

/// The object whose code holds `address`, if the loader knows one.
pub(crate) fn find(memory: &Window, address: usize) -> Result<Option<Loaded>, Unreadable> {
    let Some(program) = Headers::of_program(memory) else { return Ok(None) };
    if let Some(loaded) = program.describe(memory, address) {
        return Ok(Some(loaded));
    }
    let Some((mut next, loader)) = program.loaders_list(memory) else { return Ok(None) };
    let (mut nearest, mut loaders_place) = (None::<(usize, Link)>, 0);
    for place in 0..MOST_LINKS {
        if next == 0 {
            break;
        }
        let link: Link = memory.read(next).ok_or(Unreadable)?;
        if link.bias <= address && nearest.is_none_or(|(_, best)| best.bias < link.bias) {
            nearest = Some((place, link));
        }
        if link.bias == loader && loaders_place == 0 {
            loaders_place = place;
        }
        next = link.next;
    }
    Ok(nearest.and_then(|(place, link)| {
        let loaded = Headers::of_library(memory, link)?.describe(memory, address)?;
        // `dlopen` adds to the end of the list, so whatever is before the loader came with it.
        Some(Loaded { is_permanent: place <= loaders_place, name: Some(link.name), ..loaded })
    }))
}

impl Loaded {
    /// Sets `path` to the object's, or to nothing if that is unknown or too long.
    pub(crate) fn path(&self, memory: &Window, path: &mut StackText) {
        let mut fill = || {
            let Some(name) = self.name else {
                return path.fill(|room| sys::read_link(c"/proc/self/exe", room)).ok();
            };
            // The vDSO has a name but no file.
            if memory.read::<u8>(name)? != b'/'
                && self.head != auxiliary_value(libc::AT_SYSINFO_EHDR)
            {
                path.fill(sys::current_directory).and_then(|()| path.push(b"/")).ok()?;
            }
            for address in name.. {
                match memory.read(address)? {
                    0 => break,
                    byte => path.push(&[byte]).ok()?,
                }
            }
            Some(())
        };
        if fill().is_none() {
            path.truncate(0);
        }
    }
}
