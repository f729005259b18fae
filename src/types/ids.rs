//! Node ids, and sets of nodes and CPUs.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::vec;

use super::Error;
use super::id_list::{IdListParser, MAX_ID};

/// A NUMA node, by the kernel's number. Numbers may be sparse, and node 0 may not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl NodeId {
    /// Names the node that the kernel calls `id`, whether or not it exists.
    pub const fn new(id: u32) -> Self {
        Self(id)
    }

    /// The kernel's number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

impl From<u32> for NodeId {
    fn from(id: u32) -> Self {
        Self(id)
    }
}

impl From<NodeId> for u32 {
    fn from(node: NodeId) -> Self {
        node.0
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn parse_list(text: &str, what: &str) -> Result<Vec<u32>, Error> {
    let mut ranges = Vec::new();
    let mut parser = IdListParser::default();
    parser.feed(text.as_bytes(), &mut |range| ranges.push(range));
    if !parser.finish(&mut |range| ranges.push(range)) {
        return Err(Error::invalid(
            text,
            format_args!(
                "a {what} list; write numbers up to {MAX_ID} and rising ranges, such as 0,2-3"
            ),
        ));
    }
    // Overlaps are skipped, so that a range repeated many times costs no more than one.
    ranges.sort_by_key(|range| *range.start());
    let mut ids: Vec<u32> = Vec::new();
    for range in ranges {
        let unseen = ids.last().map_or(0, |last| last + 1);
        ids.extend(unseen.max(*range.start())..=*range.end());
    }
    Ok(ids)
}

fn format_list(ids: impl Iterator<Item = u32>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut runs: Vec<(u32, u32)> = Vec::new();
    for id in ids {
        match runs.last_mut() {
            Some((_, last)) if *last + 1 == id => *last = id,
            _ => runs.push((id, id)),
        }
    }
    let run_text = |&(first, last): &(u32, u32)| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    f.pad(&runs.iter().map(run_text).collect::<Vec<_>>().join(","))
}

macro_rules! id_set {
    ($(#[$doc:meta])* $name:ident of $id:ty, $what:literal) => {
        $(#[$doc])*
        ///
        /// Parses from and prints as the kernel's list format, such as `0,2-3`.
        #[derive(Clone, Default, PartialEq, Eq, Hash)]
        pub struct $name(BTreeSet<$id>);

        impl $name {
            /// The empty set.
            pub const fn new() -> Self {
                Self(BTreeSet::new())
            }

            /// Adds `id`, and returns whether it was absent.
            pub fn insert(&mut self, id: $id) -> bool {
                self.0.insert(id)
            }

            /// Whether `id` is a member.
            pub fn contains(&self, id: $id) -> bool {
                self.0.contains(&id)
            }

            /// The number of members.
            pub fn len(&self) -> usize {
                self.0.len()
            }

            /// Whether there are no members.
            pub fn is_empty(&self) -> bool {
                self.0.is_empty()
            }

            /// The members in rising order.
            pub fn iter(&self) -> impl DoubleEndedIterator<Item = $id> + ExactSizeIterator + '_ {
                self.0.iter().copied()
            }

            /// The members of both sets.
            #[must_use]
            pub fn intersection(&self, other: &Self) -> Self {
                Self(&self.0 & &other.0)
            }
        }

        impl FromIterator<$id> for $name {
            fn from_iter<I: IntoIterator<Item = $id>>(ids: I) -> Self {
                Self(ids.into_iter().collect())
            }
        }

        // The iterator's type is public, so it must not say how the set is stored.
        impl IntoIterator for $name {
            type Item = $id;
            type IntoIter = vec::IntoIter<$id>;

            fn into_iter(self) -> Self::IntoIter {
                (&self).into_iter()
            }
        }

        /// Gives ids and not references, as `iter` does.
        impl IntoIterator for &$name {
            type Item = $id;
            type IntoIter = vec::IntoIter<$id>;

            fn into_iter(self) -> Self::IntoIter {
                Vec::from_iter(self.iter()).into_iter()
            }
        }

        impl Extend<$id> for $name {
            fn extend<I: IntoIterator<Item = $id>>(&mut self, ids: I) {
                self.0.extend(ids);
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                Ok(parse_list(text, $what)?.into_iter().map(<$id>::from).collect())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                format_list(self.iter().map(u32::from), f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }
    };
}

id_set! {
    /// A set of nodes, of any size.
    NodeSet of NodeId, "node"
}

id_set! {
    /// A set of CPUs by the kernel's numbers, of any size.
    CpuSet of u32, "CPU"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::ErrorKind;

    #[test]
    fn lists_read_as_typed_and_print_as_the_kernel_writes_them() {
        for (typed, printed) in [
            ("0,2-3\n", "0,2-3"),
            (" 3, 1 ,2 ", "1-3"),
            ("0 - 2 8", "0-2,8"),
            ("0-5,2-3,1024-2047,", "0-5,1024-2047"),
            ("\n", ""),
        ] {
            assert_eq!(typed.parse::<CpuSet>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn sets_are_iterated_in_rising_order_and_extended() {
        let mut nodes: NodeSet = "70,2".parse().unwrap();
        nodes.extend(&"1-2".parse::<NodeSet>().unwrap());
        let mut seen = Vec::new();
        for node in &nodes {
            seen.push(node.get());
        }
        for cpu in "9,4".parse::<CpuSet>().unwrap() {
            seen.push(cpu);
        }
        assert_eq!(seen, [1, 2, 70, 4, 9]);
    }

    #[test]
    fn malformed_lists_are_refused() {
        for typed in ["-1", "1-", "3-1", "1-2-3", "one", "0-4294967296", "1.5", "1-,2"] {
            let error = typed.parse::<NodeSet>().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "{typed}");
        }
    }
}
