//! One node's copy: placing it under the node's budget, and what its filler is charged.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::slice;
use std::sync::{Arc, Weak};

use super::builder::Cancel;
use super::label::{CopyLabel, Key, Label};
use crate::os::{Extent, Mutex};
use crate::pool::{self, Pool, Thread};
use crate::registry::NodePool;
use crate::stack::{self, Ladder, Refused, tracking};
use crate::sub_allocator::memory_file::{Draft, Sealed};
use crate::sub_allocator::{Claim, Paging};
use crate::types::{Error, ErrorKind, NodeId, Policy, Refusal};

/// A finished copy, mapped in this process.
pub(super) struct NodeCopy {
    mapped: Arc<Mapped>,
    pub(super) node: NodeId,
    pub(super) is_verified: bool,
    pub(super) is_newly_filled: bool,
}

struct Mapped {
    /// First, so that the block has left the figures before its addresses can be another's.
    _charge: Option<Charge>,
    memory: Sealed,
}

/// The copies that this process has filled, by inode. A later request shares the first one's mapping, so
/// that the charge lasts as long as the process has the memory.
static FILLED: Mutex<BTreeMap<u64, Weak<Mapped>>> = Mutex::new(BTreeMap::new());

/// As with a cgroup, the process that fills a copy pays for it, and those that attach do not.
struct Charge {
    pool: &'static Pool,
    block: Extent,
}

/// A copy of zeros on its node, which no other process will take yet.
pub(super) struct Unfinished {
    pub(super) draft: Draft,
    claim: Claim<'static>,
    pool: &'static Pool,
    label: CopyLabel,
}

impl NodeCopy {
    pub(super) fn attach(label: CopyLabel, file: File, len: usize) -> Result<Self, Error> {
        let CopyLabel { node, is_verified, .. } = label;
        let inode = file.metadata().ok().map(|it| it.ino());
        let own = FILLED.with(|filled| filled.get(&inode?)?.upgrade());
        let map =
            || Sealed::map(file, len).map(|memory| Arc::new(Mapped { _charge: None, memory }));
        let mapped = own.map_or_else(map, Ok).map_err(|refusal| {
            Error::new(ErrorKind::System, format!("cannot map the copy on node {node}: {refusal}"))
        })?;
        Ok(Self { mapped, node, is_verified, is_newly_filled: false })
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        self.mapped.memory.bytes()
    }
}

impl Unfinished {
    /// Climbs the ladder as a big buffer does, and never waits or spills.
    pub(super) fn place(
        pool: NodePool,
        key: &Key,
        lineage: u64,
        len: usize,
        cancel: Cancel<'_>,
    ) -> Result<Self, Error> {
        let (pool, thread) = (pool.pool(), Thread::current());
        let place = || -> Result<Result<Self, Error>, Refusal> {
            pool.admit(thread).and_then(|()| stack::check_queue(pool, len))?;
            let mut claim = pool.source().claim(len, Paging::Base)?;
            let is_verified = claim.policy() == Policy::Strict;
            let label = CopyLabel { node: pool.node(), is_verified, lineage };
            let mut draft = Draft::new(&key.file_name(Label::Copy(label)), len)?;
            while !claim.place_more_of(&mut draft)? {
                if let Err(cancelled) = cancel.check() {
                    return Ok(Err(cancelled));
                }
            }
            Ok(Ok(Self { draft, claim, pool, label }))
        };
        let attempt = || place().map_err(|refusal| (0, refusal));
        let ladder = &mut Ladder::for_direct(pool, thread, len);
        attempt()
            .or_else(|blamed| stack::climb(slice::from_mut(ladder), thread, blamed, attempt))
            .map_err(|(_, refusal)| Refused::new(pool, len, refusal).into_error())?
    }

    pub(super) fn finish(self) -> Result<NodeCopy, Error> {
        let Self { draft, claim, pool, label: CopyLabel { node, is_verified, .. } } = self;
        let (len, thread) = (draft.extent().len, Thread::current());
        let memory = draft.seal().map_err(|it| Refused::new(pool, len, it).into_error())?;
        let block = Extent { start: memory.bytes().as_ptr().addr(), len };
        claim.keep(block.start);
        // It is every process's, so no one request's account is charged.
        tracking::count_block(pool, thread, block.start, block.len, None);
        stack::report_crossings(pool, thread);
        let mapped = Arc::new(Mapped { _charge: Some(Charge { pool, block }), memory });
        FILLED.with(|filled| {
            filled.retain(|_, copy| copy.strong_count() > 0);
            filled.extend(mapped.memory.inode().map(|inode| (inode, Arc::downgrade(&mapped))));
        });
        Ok(NodeCopy { mapped, node, is_verified, is_newly_filled: true })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let (Self { pool, block }, thread) = (&*self, Thread::current());
        pool::leave_parents_segment();
        tracking::uncount_mapping(pool, thread, block.start, block.len);
        pool.source().disclaim(*block);
        pool.wake_waiters();
        stack::report_crossings(pool, thread);
    }
}
