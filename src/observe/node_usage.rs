//! The kernel's figures for one node, as users see them.

use std::ops::AddAssign;

use super::room::Room;
use crate::types::NodeId;

/// Resident bytes by owner. Each page is in one of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Resident {
    pub(super) heap: usize,
    pub(super) unplaced: usize,
    pub(super) outside: usize,
    pub(super) shared: usize,
    pub(super) file: usize,
}

impl Resident {
    /// In the order of [`to_array`](Self::to_array).
    pub(super) const KINDS: [&str; 5] = ["heap", "unplaced", "outside", "shared", "file"];

    pub(super) fn to_array(self) -> [usize; 5] {
        [self.heap, self.unplaced, self.outside, self.shared, self.file]
    }

    fn from_array([heap, unplaced, outside, shared, file]: [usize; 5]) -> Self {
        Self { heap, unplaced, outside, shared, file }
    }

    pub(super) fn map(self, change: impl Fn(usize) -> usize) -> Self {
        Self::from_array(self.to_array().map(change))
    }

    pub(super) fn total(self) -> usize {
        self.to_array().iter().sum()
    }
}

impl AddAssign for Resident {
    fn add_assign(&mut self, other: Self) {
        let (these, those) = (self.to_array(), other.to_array());
        *self = Self::from_array(std::array::from_fn(|kind| these[kind] + those[kind]));
    }
}

/// What the kernel says of one node: how much of a program is there, and how much more would fit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeUsage {
    pub(super) node: NodeId,
    pub(super) resident: Resident,
    pub(super) remote: usize,
    /// At most one of each name.
    pub(super) rooms: Vec<Room>,
}

impl NodeUsage {
    pub(super) fn empty(node: NodeId) -> Self {
        Self { node, resident: Resident::default(), remote: 0, rooms: Vec::new() }
    }

    /// Keeps the tighter of two limits of one name.
    pub(super) fn add_room(&mut self, room: Room) {
        match self.rooms.iter_mut().find(|known| known.name() == room.name()) {
            Some(known) => *known = known.tighter(room),
            None => self.rooms.push(room),
        }
    }

    /// Adds another process's figures for the same node.
    pub(super) fn add(&mut self, other: &Self) {
        self.resident += other.resident;
        self.remote += other.remote;
        other.rooms.iter().for_each(|&room| self.add_room(room));
    }

    /// The node that these figures are about.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// All bytes that are in the node's memory: the sum of heap, unplaced, outside, shared and file
    /// bytes.
    pub fn resident_bytes(&self) -> usize {
        self.resident.total()
    }

    /// Resident bytes of the pools that have a node, whichever node that is.
    pub fn heap_bytes(&self) -> usize {
        self.resident.heap
    }

    /// Resident bytes of the pool that is left to first touch.
    pub fn unplaced_bytes(&self) -> usize {
        self.resident.unplaced
    }

    /// Private memory that numapool neither counts, limits nor places: other allocators' heaps, the
    /// program's own mappings, stacks and static data.
    pub fn outside_bytes(&self) -> usize {
        self.resident.outside
    }

    /// Resident bytes of shared memory.
    pub fn shared_bytes(&self) -> usize {
        self.resident.shared
    }

    /// Resident bytes of mapped files, the program's code among them.
    pub fn file_bytes(&self) -> usize {
        self.resident.file
    }

    /// Resident bytes of processes that have no thread running on this node. Files do not count,
    /// since whoever read them first has placed them.
    pub fn remote_bytes(&self) -> usize {
        self.remote
    }

    /// The limit that binds: of the pools', the node's and the cgroups', the one with least left.
    pub fn room(&self) -> Option<Room> {
        self.rooms.iter().copied().reduce(Room::tighter)
    }
}
