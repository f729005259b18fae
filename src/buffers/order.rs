//! Places a big buffer's memory, in the best kind of page that is to be had.

use std::mem::needs_drop;
use std::ptr::NonNull;

use super::crew::Threads;
use super::shape::{Shape, Spread};
use super::{Backing, Pages};
use crate::os::huge;
use crate::registry::NodePool;
use crate::registry::direct::{Mapping, Share};
use crate::stack::Refused;
use crate::sub_allocator::{HUGE_PAGE, Paging};
use crate::types::{AllocError, ByteSize, Cause, Error, ErrorKind, Policy};

/// More than any address space, and far from overflow even with a copy on every node.
pub(super) const LARGEST: usize = 1 << 48;

/// All that decides a big buffer's placement but its type and length.
#[derive(Clone, Debug)]
pub(super) struct Order {
    /// One or more, of different nodes.
    pub(super) pools: Vec<NodePool>,
    pub(super) spread: Spread,
    /// `None` follows the pools, and reports no fallback.
    pub(super) pages: Option<Pages>,
    pub(super) threads: Threads,
}

/// Zeroed and placed memory.
pub(super) struct Memory {
    /// `None` for no bytes.
    mapping: Option<Mapping>,
    pub(super) shape: Shape,
    pub(super) backing: Backing,
}

impl Memory {
    #[inline]
    pub(super) fn start<T>(&self, copy: usize) -> *mut T {
        match &self.mapping {
            Some(mapping) if copy == 0 => mapping.as_ptr().cast(),
            Some(mapping) => mapping.as_ptr().wrapping_add(copy * self.shape.span()).cast(),
            None => NonNull::dangling().as_ptr(),
        }
    }
}

impl Order {
    pub(super) fn place<T>(&self, len: usize) -> Result<Memory, Error> {
        let (sub, element) = (self.pools[0].pool().source(), size_of::<T>());
        let (kernel, bytes) = (sub.kernel(), len.saturating_mul(element));
        if bytes > LARGEST {
            return Err(AllocError::new(Cause::TooLarge, bytes).into());
        }
        if align_of::<T>() > HUGE_PAGE {
            let message = "a big buffer's elements may be aligned to 2 MiB at most; use a Buffer";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let (spread, nodes, base_page) = (self.spread, self.pools.len(), kernel.page_size());
        let shape = |paging| Shape { spread, nodes, len, element, base_page, paging };
        let fitting = |paging: Option<Paging>, missing| match paging.map(shape) {
            Some(shape) if shape.suits_its_pages() => Ok(shape),
            Some(_) => Err("the buffer is too small to give each node one".to_owned()),
            None => Err(String::from(missing)),
        };
        let likes_huge = self.pools.iter().all(|it| it.pool().source().likes_huge_pages());
        let pages = self.pages.unwrap_or(if likes_huge { Pages::Transparent } else { Pages::Base });
        let mut reasons = Vec::new();

        if pages == Pages::Explicit {
            let size = huge::hugetlb_size(kernel).filter(|&size| size >= align_of::<T>());
            let shape = match needs_drop::<T>() {
                // A forked child shares them, and each process would free what the other had put in.
                true => Err("its elements have destructors; use plain data".to_owned()),
                false => fitting(size.map(Paging::Hugetlb), "the kernel has none"),
            };
            let reason = match shape.and_then(|shape| self.enough_hugetlb_pages(shape)) {
                Ok(shape) => match self.map(shape, Pages::Explicit, None) {
                    Ok(memory) => return Ok(memory),
                    Err(refused) => hugetlb_reason(refused)?,
                },
                Err(reason) => reason,
            };
            reasons.push(format!("no {}: {reason}", Pages::Explicit));
        }
        let mut chosen = (shape(Paging::Base), Pages::Base);
        if pages != Pages::Base {
            let off = "they are off; see /sys/kernel/mm/transparent_hugepage/enabled, and \
                       THP_enabled in the process's status";
            match fitting(huge::transparent_size(kernel).map(Paging::Transparent), off) {
                Ok(shape) => chosen = (shape, Pages::Transparent),
                Err(reason) => reasons.push(format!("no {}: {reason}", Pages::Transparent)),
            }
        }
        let fallback = (self.pages.is_some() && !reasons.is_empty()).then(|| reasons.join(". "));
        self.map(chosen.0, chosen.1, fallback).map_err(|refused| refused.into_error().into())
    }

    fn shares(&self, shape: Shape) -> Vec<Share> {
        let share = |(index, &pool)| Some(Share { pool, stripes: shape.share(index)? });
        self.pools.iter().enumerate().filter_map(share).collect()
    }

    /// Only a forecast, but one that spares other nodes' pages and can name figures.
    fn enough_hugetlb_pages(&self, shape: Shape) -> Result<Shape, String> {
        let size = shape.stripe();
        for Share { pool, stripes } in self.shares(shape) {
            let (node, needed) = (pool.node(), stripes.bytes() / size);
            let free = huge::free_hugetlb_pages(pool.pool().source().kernel(), node, size);
            if let Some(free) = free.filter(|&free| free < needed) {
                let size = ByteSize::new(size);
                return Err(format!(
                    "node {node} has {free} of {size} free and needs {needed}; raise its nr_hugepages"
                ));
            }
        }
        Ok(shape)
    }

    fn map(&self, shape: Shape, pages: Pages, fallback: Option<String>) -> Result<Memory, Refused> {
        let shares = self.shares(shape);
        let map = || Mapping::new(&shares, shape.paging, &self.threads);
        let mapping = (!shares.is_empty()).then(map).transpose()?;
        let is_unbound = self.pools.iter().any(|pool| pool.policy() == Policy::FirstTouch);
        let if_empty = if is_unbound { Policy::FirstTouch } else { Policy::Strict };
        let policy = mapping.as_ref().map_or(if_empty, Mapping::policy);
        Ok(Memory { mapping, shape, backing: Backing { policy, pages, fallback } })
    }
}

/// An error if other pages would fare no better.
fn hugetlb_reason(refused: Refused) -> Result<String, AllocError> {
    let node = refused.pool.node();
    match (refused.refusal.cause, &refused.refusal.source) {
        (Cause::System, Some(source)) if source.raw_os_error() == Some(libc::EINVAL) => {
            Ok("using them without risk of SIGBUS needs Linux 5.14".to_owned())
        }
        (Cause::System, _) => Ok(format!(
            "the kernel refused them on node {node}; raise its nr_hugepages or the cgroup's \
             hugetlb limit"
        )),
        (Cause::Limit | Cause::TooLarge, _) => {
            Ok(format!("whole ones would pass node {node}'s limit"))
        }
        _ => Err(refused.into_error()),
    }
}
