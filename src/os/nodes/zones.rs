//! A node's zones in `/proc/zoneinfo`, and what their watermarks keep from programs.

use crate::os::{Errno, Kernel, text};
use crate::types::{KIB, NodeId};

/// The numbers in a line such as `protection: (0, 1024)`.
pub(super) fn numbers(line: &[u8]) -> impl Iterator<Item = usize> {
    line.split(|byte| !byte.is_ascii_digit()).filter_map(text::number)
}

/// Passes on the lines of `/proc/zoneinfo` that are about `node`; none if the file is hidden.
pub(super) fn for_each_zone_line(
    kernel: &dyn Kernel,
    node: NodeId,
    found: &mut dyn FnMut(&[u8]),
) -> Result<(), Errno> {
    let mut is_on_node = false;
    let outcome = text::for_each_line(kernel, c"/proc/zoneinfo", &mut |line| {
        if line.starts_with(b"Node") {
            is_on_node = numbers(line).next() == Some(node.get() as usize);
        } else if is_on_node {
            found(line);
        }
    });
    outcome.or_else(|errno| if text::is_absent(errno) { Ok(()) } else { Err(errno) })
}

/// A zone's figures, in pages. The watermarks include the boost that is in force.
#[derive(Default)]
struct Zone {
    low: usize,
    high: usize,
    boost: usize,
    managed: usize,
    protection: usize,
}

impl Zone {
    /// The kernel may raise the watermarks by a huge page at any moment, if the zone has four.
    /// The callers' margins cover one of 2 MiB, but not those of larger base pages.
    fn expected_boost(&self, page_size: usize) -> usize {
        let huge_page = if page_size > 4 * KIB { page_size / 8 } else { 0 };
        self.boost.max(if self.managed >= 4 * huge_page { huge_page } else { 0 })
    }
}

/// The sum of `pages_of` each of a node's zones, in bytes.
fn sum_over_zones(
    kernel: &dyn Kernel,
    node: NodeId,
    pages_of: fn(&Zone, usize) -> usize,
) -> Result<usize, Errno> {
    let (mut zone, mut pages, page_size) = (Zone::default(), 0usize, kernel.page_size());
    for_each_zone_line(kernel, node, &mut |line| {
        let number = || numbers(line).max().unwrap_or(0);
        match text::words(line).next() {
            Some(b"low") => zone.low = number(),
            Some(b"high") => zone.high = number(),
            Some(b"boost") => zone.boost = number(),
            Some(b"managed") => zone.managed = number(),
            // The last of a zone's figures.
            Some(b"protection:") => {
                zone.protection = number();
                pages = pages.saturating_add(pages_of(&zone, page_size).min(zone.managed));
            }
            _ => {}
        }
    })?;
    Ok(pages.saturating_mul(page_size))
}

/// The part of a node's free memory that the kernel keeps from programs: each zone's low
/// watermark, and what it sets aside for requests that can use no other zone.
pub(crate) fn kernel_reserve(kernel: &dyn Kernel, node: NodeId) -> Result<usize, Errno> {
    sum_over_zones(kernel, node, |zone, page_size| {
        let boost_to_come = zone.expected_boost(page_size) - zone.boost;
        zone.low.saturating_add(boost_to_come).saturating_add(zone.protection)
    })
}

/// How far a node's watermarks may rise above [`kernel_reserve`] as its memory fragments. By default
/// the kernel boosts a zone's by up to one and a half times its high one.
pub(crate) fn further_boost(kernel: &dyn Kernel, node: NodeId) -> Result<usize, Errno> {
    sum_over_zones(kernel, node, |zone, page_size| {
        let high = zone.high.saturating_sub(zone.boost);
        high.saturating_add(high / 2).saturating_sub(zone.expected_boost(page_size))
    })
}
