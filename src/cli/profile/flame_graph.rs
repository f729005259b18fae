//! A profile as a flame graph: a tree for each node, in that node's colour.
//!
//! inferno takes stacks as lines of text, gives meaning to some characters in them, and picks
//! colours by name. So while it works, each name ends in a mark for its colour, and semicolons have
//! a stand-in. Both are private-use characters, which are first spelt out where a name has its own.

use std::collections::BTreeMap;
use std::io;

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};

use super::model::Profile;
use super::text::{node_name, sampling, size};
use super::view::View;
use crate::present::escape;

const SEMICOLON: char = '\u{e000}';
/// Light enough for black text. The last is for unplaced memory.
const COLOURS: [(char, [u8; 3]); 7] = [
    ('\u{e001}', [110, 175, 230]),
    ('\u{e002}', [240, 165, 70]),
    ('\u{e003}', [100, 195, 160]),
    ('\u{e004}', [220, 150, 190]),
    ('\u{e005}', [225, 210, 90]),
    ('\u{e006}', [170, 155, 225]),
    ('\u{e007}', [190, 190, 190]),
];

/// `None` if there is nothing to draw.
pub fn draw(profile: &Profile, view: View) -> io::Result<Option<String>> {
    let mut palette = PaletteMap::default();
    palette.insert("", Color::new(225, 225, 225));
    let mut stacks = BTreeMap::<String, i64>::new();
    for sample in profile.samples.iter().filter(|sample| sample.live.bytes > 0) {
        let unplaced = COLOURS.len() - 1;
        let (mark, colour) = COLOURS[sample.node.map_or(unplaced, |it| it as usize % unplaced)];
        let frames = sample.stack.iter().flat_map(|&index| &profile.locations[index].frames);
        let root = node_name(sample.node);
        let names = frames.map(|frame| &frame.name).chain([&root]).rev().map(|name| {
            let marked = format!("{}{mark}", as_text(name));
            palette.insert(&marked, shade(colour, name));
            marked
        });
        let bytes = stacks.entry(names.collect::<Vec<_>>().join(";")).or_default();
        *bytes = bytes.saturating_add(sample.live.bytes);
    }
    let total = stacks.values().try_fold(0i64, |sum, &bytes| sum.checked_add(bytes));
    let total = total.ok_or(io::Error::other("the profile's figures are too large to be real"))?;
    if total == 0 {
        return Ok(None);
    }

    let mut options = Options::default();
    options.title = format!("{} of process {}: about {}", view.title(), profile.pid, size(total));
    options.subtitle =
        Some(as_text(&[&[sampling(profile)], &profile.notes[..]].concat().join(" ")));
    // With the roots at the bottom, one deep stack would fill the first screen.
    options.direction = Direction::Inverted;
    options.count_name = "bytes".to_owned();
    options.bgcolors = Some(BackgroundColor::Flat(Color::new(255, 255, 255)));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.palette_map = Some(&mut palette);
    let lines: Vec<_> = stacks.iter().map(|(stack, bytes)| format!("{stack} {bytes}")).collect();
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    let svg = String::from_utf8_lossy(&svg).replace(SEMICOLON, ";");
    Ok(Some(svg.replace(COLOURS.map(|(mark, _)| mark), "")))
}

fn as_text(name: &str) -> String {
    let mut text = String::new();
    for letter in escape(name).chars() {
        match letter {
            ';' => text.push(SEMICOLON),
            // XML forbids the last two.
            '\u{e000}'..='\u{e007}' | '\u{fffe}' | '\u{ffff}' => {
                text.extend(letter.escape_default())
            }
            _ => text.push(letter),
        }
    }
    text
}

/// A little lighter for some names, so that neighbours can be told apart.
fn shade(colour: [u8; 3], name: &str) -> Color {
    let step = name.bytes().fold(0, u8::wrapping_add) % 8;
    colour.map(|part| part + (u8::MAX - part) / 16 * step).into()
}
