//! Names the addresses of one binary, from its debug information and its symbol tables.

use std::borrow::Cow;
use std::convert::Infallible;

use addr2line::Context;
use gimli::{DwarfSections, EndianSlice, NativeEndian};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::files::{Elf, ElfFile, Found};
use super::model::Frame;

/// Compilers and linkers add these to the symbols of a function's parts, copies and versions.
const SUFFIXES: [&str; 7] =
    [".cold", ".constprop.", ".isra.", ".part.", ".lto_priv.", ".llvm.", "@"];

type Lines<'a> = Context<EndianSlice<'a, NativeEndian>>;

/// For each address, its frames from the innermost inlined one. None where nothing names it.
pub(super) fn look_up(found: &Found, addresses: &[u64]) -> Vec<Vec<Frame>> {
    let [debug, binary, supplement] = [&found.debug, &found.binary, &found.supplement]
        .map(|file| file.as_ref().and_then(ElfFile::parse));
    let (sections, supplement) =
        (dwarf_of(debug.as_ref().or(binary.as_ref())), dwarf_of(supplement.as_ref()));
    let dwarf =
        sections.borrow_with_sup(Some(&supplement), |it| EndianSlice::new(it, NativeEndian));
    let lines = Context::from_dwarf(dwarf).ok();

    let tables =
        debug.iter().chain(&binary).flat_map(|it| it.symbols().chain(it.dynamic_symbols()));
    let mut functions: Vec<_> = tables
        .filter(|it| it.kind() == SymbolKind::Text && !it.is_undefined() && it.size() > 0)
        .collect();
    functions.sort_by_key(ObjectSymbol::address);

    let frames_at = |&address: &u64| {
        let inlined = lines.as_ref().map(|lines| described(lines, address));
        combine(inlined.unwrap_or_default(), symbol_at(&functions, address))
    };
    addresses.iter().map(frames_at).collect()
}

/// Sections that are missing or damaged are empty, which leaves the symbol tables.
fn dwarf_of<'a>(elf: Option<&Elf<'a>>) -> DwarfSections<Cow<'a, [u8]>> {
    let Ok(sections) = DwarfSections::load(|id| {
        // Where variables are kept is of no use here, and is much of the whole.
        let section = elf.filter(|_| !id.name().starts_with(".debug_loc"));
        let data = section.and_then(|it| it.section_by_name(id.name())?.uncompressed_data().ok());
        Ok::<_, Infallible>(data.unwrap_or_default())
    });
    sections
}

/// Only a symbol that covers the address. In a stripped file the nearest is some other function.
fn symbol_at<'a>(sorted: &[impl ObjectSymbol<'a>], address: u64) -> Option<&'a str> {
    let before = &sorted[..sorted.partition_point(|it| it.address() <= address)];
    let start = before.last()?.address();
    let aliases = before.iter().rev().take_while(|it| it.address() == start);
    let names = aliases.filter(|it| address - start < it.size()).filter_map(|it| it.name().ok());
    names.min_by_key(|name| (name.starts_with('_'), name.len()))
}

/// The frames have no `name` yet.
fn described(lines: &Lines<'_>, address: u64) -> Vec<Frame> {
    let Ok(mut found) = lines.find_frames(address).skip_all_loads() else { return Vec::new() };
    let frames = std::iter::from_fn(|| found.next().ok().flatten()).map(|frame| {
        let symbol = frame.function.as_ref().and_then(|function| function.raw_name().ok());
        let place = frame.location.as_ref();
        Frame {
            name: String::new(),
            symbol: symbol.unwrap_or_default().into_owned(),
            file: place.and_then(|it| it.file).unwrap_or_default().to_owned(),
            line: place.and_then(|it| it.line).unwrap_or(0),
        }
    });
    frames.collect()
}

fn combine(mut frames: Vec<Frame>, symbol: Option<&str>) -> Vec<Frame> {
    let is_mangled = |symbol: &str| symbol.starts_with("_Z") || symbol.starts_with("_R");
    if let Some(symbol) = symbol {
        let end = SUFFIXES.iter().filter_map(|it| symbol.rfind(it)).min();
        // Rust's older mangling writes `::` as `..` inside a type.
        let symbol =
            &symbol[..end.filter(|&it| !symbol[..it].ends_with('.')).unwrap_or(symbol.len())];
        let mut outermost = frames.pop().unwrap_or_default();
        // Line tables alone give a function's name without its module or class.
        if outermost.symbol.is_empty() || (is_mangled(symbol) && !is_mangled(&outermost.symbol)) {
            outermost.symbol = symbol.to_owned();
        }
        frames.push(outermost);
    }
    frames.retain(|frame| !frame.symbol.is_empty());
    for frame in &mut frames {
        let symbol = Cow::from(&frame.symbol);
        // The C++ demangler would take a C function called `f` for the type `float`.
        let name =
            if is_mangled(&symbol) { addr2line::demangle_auto(symbol, None) } else { symbol };
        frame.name = name.into_owned();
    }
    frames
}
