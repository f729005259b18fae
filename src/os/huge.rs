//! The huge pages that the kernel has to offer.

use std::fmt;

use super::text::{self, StackBytes};
use super::{Errno, Kernel, NodeMask};
use crate::types::{KIB, NodeId};

type Path = StackBytes<128>;

const TRANSPARENT: &str = "/sys/kernel/mm/transparent_hugepage";

/// The size of a transparent huge page; `None` if they are missing, or off for this process.
pub(crate) fn transparent_size(kernel: &dyn Kernel) -> Option<usize> {
    let path = |file: fmt::Arguments<'_>| Path::format(format_args!("{TRANSPARENT}/{file}")).ok();
    let size =
        text::read_number(kernel, path(format_args!("hpage_pmd_size"))?.as_c_str()).ok()??;
    // Since Linux 6.8 each size has a switch of its own, which may defer to the general one.
    let is_on = switch(kernel, &path(format_args!("hugepages-{}kB/enabled", size / KIB))?)
        .or_else(|| switch(kernel, &path(format_args!("enabled"))?))?;
    let has_opted_out =
        text::read_fields(kernel, c"/proc/self/status", ["THP_enabled:"]) == Ok([Some(0)]);
    (is_on && !has_opted_out && is_huge(kernel, size)).then_some(size)
}

/// Whether a mapping that asks gets transparent huge pages; `None` if the file does not decide.
fn switch(kernel: &dyn Kernel, path: &Path) -> Option<bool> {
    let mut is_on = None;
    let mut note = |word: &[u8]| match word {
        b"[always]" | b"[madvise]" => is_on = Some(true),
        b"[never]" => is_on = Some(false),
        _ => {}
    };
    text::for_each_piece(kernel, path.as_c_str(), b" \n", &mut note).ok()?;
    is_on
}

/// The default size of a hugetlb page; `None` if the kernel has none.
pub(crate) fn hugetlb_size(kernel: &dyn Kernel) -> Option<usize> {
    let [kib] = text::read_fields(kernel, c"/proc/meminfo", ["Hugepagesize:"]).ok()?;
    kib?.checked_mul(KIB).filter(|&size| is_huge(kernel, size))
}

fn is_huge(kernel: &dyn Kernel, size: usize) -> bool {
    size.is_power_of_two() && size > kernel.page_size()
}

/// The node's free hugetlb pages, if it says. They may be gone by the time they are asked for.
pub(crate) fn free_hugetlb_pages(kernel: &dyn Kernel, node: NodeId, size: usize) -> Option<usize> {
    hugetlb_count(kernel, node, size, "free")
}

/// The node's hugetlb pages, free or not, if it says.
pub(crate) fn hugetlb_pages(kernel: &dyn Kernel, node: NodeId, size: usize) -> Option<usize> {
    hugetlb_count(kernel, node, size, "nr")
}

fn hugetlb_count(kernel: &dyn Kernel, node: NodeId, size: usize, kind: &str) -> Option<usize> {
    let kib = size / KIB;
    let path = Path::format(format_args!(
        "/sys/devices/system/node/node{node}/hugepages/hugepages-{kib}kB/{kind}_hugepages"
    ));
    text::read_number(kernel, path.ok()?.as_c_str()).ok()?
}

/// The fewest free 2 MiB pages that any of `nodes` has; `None` if the machine has no other node.
///
/// For a range that asks for huge pages, the kernel takes one from another node sooner than small
/// pages from the right one.
pub(crate) fn fewest_free(kernel: &dyn Kernel, nodes: &NodeMask) -> Result<Option<usize>, Errno> {
    const HUGE_ORDER: usize = 9;
    // Of the node that is being read, and of the lowest of those before it.
    let (mut current, mut fewest) = (None::<(usize, usize)>, usize::MAX);
    let mut has_several = false;
    let lowest = |fewest: usize, node: Option<(usize, usize)>| {
        node.filter(|it| nodes.contains(it.0 as u32)).map_or(fewest, |it| fewest.min(it.1))
    };
    text::for_each_line(kernel, c"/proc/buddyinfo", &mut |line| {
        let mut words = text::words(line);
        let node = words.nth(1).and_then(|word| text::number(word.strip_suffix(b",")?));
        let (Some(node), Some(zone)) = (node, words.nth(1)) else { return };
        let counts = words.filter_map(text::number).skip(HUGE_ORDER).take(8);
        let free: usize =
            counts.enumerate().map(|(order, count)| count.min(1 << 40) << order).sum();
        current = Some(match current {
            // Zones come from the lowest up, and the kernel guards the low ones once there is a
            // higher one.
            Some((same, before)) if same == node => {
                (node, if zone == b"Movable" { before + free } else { free })
            }
            earlier => {
                (has_several, fewest) = (earlier.is_some(), lowest(fewest, earlier));
                (node, free)
            }
        });
    })?;
    Ok(has_several.then(|| lowest(fewest, current)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake_kernel::FakeKernel;

    #[test]
    fn free_huge_pages_are_those_of_a_nodes_highest_zone() {
        let kernel = FakeKernel::new(4096);
        let first = "Node 0, zone    DMA32  0 0 0 0 0 0 0 0 0 9 400\n\
                     Node 0, zone   Normal  900 80 7 6 5 4 3 2 1 3 2\n";
        let second = "Node 8, zone   Normal  1 1 1 1 1 1 1 1 1 20 0\n\
                      Node 8, zone  Movable  1 1 1 1 1 1 1 1 1 0 5\n";
        let fewest = |nodes: &[u32]| fewest_free(kernel, &nodes.iter().copied().collect()).unwrap();
        kernel.set_file("/proc/buddyinfo", first);
        assert_eq!(fewest(&[0]), None);
        kernel.set_file("/proc/buddyinfo", [first, second].concat());
        assert_eq!([&[0][..], &[8], &[0, 8]].map(fewest), [Some(7), Some(30), Some(7)]);
    }
}
