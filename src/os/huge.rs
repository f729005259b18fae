//! The huge pages that the kernel has to offer.

use std::fmt;

use super::Kernel;
use super::text::{self, StackBytes};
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
    let kib = size / KIB;
    let path = Path::format(format_args!(
        "/sys/devices/system/node/node{node}/hugepages/hugepages-{kib}kB/free_hugepages"
    ));
    text::read_number(kernel, path.ok()?.as_c_str()).ok()?
}
