//! Checked access to an export's elements. Each error is a clause that names the line.

use std::str::FromStr;

use roxmltree::{Document, Node, ParsingOptions};

use crate::os::MAX_CPUS;
use crate::types::{CpuSet, Error};

/// Real exports nest about 20 deep, and both the parser and our reader recurse.
const MAX_DEPTH: usize = 64;
/// Objects have about 15, and the parser compares each with all the others.
const MAX_ATTRIBUTES: usize = 64;
/// Enough for 8,192 CPUs with their cores and caches.
const MAX_OBJECTS: usize = 65_536;
const MAX_XML_NODES: u32 = 1 << 20;

pub(super) fn parse(text: &str) -> Result<Document<'_>, String> {
    if text.contains("<!ENTITY") {
        return Err("it declares XML entities, which no export does".to_owned());
    }
    check_shape(text)?;
    let options =
        ParsingOptions { allow_dtd: true, nodes_limit: MAX_XML_NODES, ..ParsingOptions::default() };
    Document::parse_with_options(text, options).map_err(|error| {
        if text.contains("<topology") && !text.contains("</topology") {
            "it is truncated, and ends before </topology>".to_owned()
        } else {
            format!("it is not well-formed XML: {}", Error::quote(&error.to_string()))
        }
    })
}

/// Refuses what would take a parser too much stack or time. Comments and the like are passed
/// over, and so are quoted values.
fn check_shape(text: &str) -> Result<(), String> {
    let (mut rest, mut depth, mut objects) = (text, 0usize, 0);
    while let Some((_, tag)) = rest.split_once('<') {
        let passed_over = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")];
        if let Some((start, end)) = passed_over.iter().find(|(start, _)| tag.starts_with(start)) {
            rest = tag[start.len()..].split_once(end).map_or("", |(_, rest)| rest);
            continue;
        }
        let (mut quote, mut attributes) = (None, 0);
        let end = tag.find(|letter| {
            match quote {
                None if matches!(letter, '"' | '\'') => quote = Some(letter),
                None if letter == '=' => attributes += 1,
                Some(open) if open == letter => quote = None,
                _ => {}
            }
            letter == '>' && quote.is_none()
        });
        let inside;
        (inside, rest) = tag.split_at(end.unwrap_or(tag.len()));
        if inside.starts_with('/') {
            depth = depth.saturating_sub(1);
        } else if !inside.starts_with('!') && !inside.ends_with('/') {
            depth += 1;
        }
        objects += usize::from(inside.starts_with("object"));
        for (found, limit, what) in [
            (depth, MAX_DEPTH, "levels of nesting"),
            (attributes, MAX_ATTRIBUTES, "attributes on one element"),
            (objects, MAX_OBJECTS, "objects"),
        ] {
            if found > limit {
                return Err(format!("it has more than {limit} {what}"));
            }
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub(super) struct Element<'a>(pub(super) Node<'a, 'a>);

impl<'a> Element<'a> {
    pub(super) fn children(self, tag: &'static str) -> impl Iterator<Item = Self> {
        self.0.children().filter(move |child| child.has_tag_name(tag)).map(Self)
    }

    pub(super) fn get(self, attribute: &str) -> Option<&'a str> {
        self.0.attribute(attribute).map(str::trim)
    }

    pub(super) fn damage(self, what: &str) -> String {
        let line = self.0.document().text_pos_at(self.0.range().start).row;
        format!("it is damaged at line {line}: {what}")
    }

    pub(super) fn read<T>(
        self,
        attribute: &str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T, String> {
        let text = self.get(attribute).ok_or_else(|| self.damage(&format!("no {attribute}")))?;
        parse(text).ok_or_else(|| {
            self.damage(&format!("{attribute} {} is not valid here", Error::quote(text)))
        })
    }

    pub(super) fn number<T: FromStr>(self, attribute: &str) -> Result<T, String> {
        self.read(attribute, |text| text.parse().ok())
    }

    /// Zero, which is hwloc's "unknown", if the attribute is absent.
    pub(super) fn size(self, attribute: &str) -> Result<usize, String> {
        const MAX_BYTES: usize = 1 << 53;
        let size = |text: &str| text.parse().ok().filter(|&bytes| bytes < MAX_BYTES);
        self.get(attribute).map_or(Ok(0), |_| self.read(attribute, size))
    }

    pub(super) fn cpus(self) -> Result<CpuSet, String> {
        self.read("cpuset", parse_bitmap)
    }

    /// A name without control characters; empty if the attribute is absent.
    pub(super) fn label(self, attribute: &str) -> String {
        self.get(attribute).unwrap_or_default().replace(char::is_control, "\u{fffd}")
    }
}

/// hwloc's notation for sets: 32-bit words in hex, the highest first, where zero may be left out.
fn parse_bitmap(text: &str) -> Option<CpuSet> {
    let mut cpus = Vec::new();
    for (word, base) in text.rsplit(',').map(str::trim).zip((0u32..).step_by(32)) {
        if base as usize >= MAX_CPUS {
            return None;
        }
        if !word.is_empty() {
            let word = u32::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok()?;
            cpus.extend((0..32).filter(|bit| word >> bit & 1 == 1).map(|bit| base + bit));
        }
    }
    Some(cpus.into_iter().collect())
}
