//! The names of the memory files, which are all that processes tell one another.
//!
//! ```text
//! numapool-replica:1:NODE:verified|touched:LINEAGE:KEY     a copy
//! numapool-filling:1:THREAD:KEY                            a thread's wish to fill
//! ```
//!
//! Processes that are built with different versions must go on sharing, so these stay as they are.

use crate::types::{Error, NodeId};

const COPY: &str = "numapool-replica:1:";
const FILLING: &str = "numapool-filling:1:";
/// With the other fields, this fits the kernel's 249 bytes.
const LONGEST_NAME: usize = 160;

/// What the contents are. It is spelt out, not hashed, so no two can collide.
#[derive(Debug)]
pub(super) struct Key(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CopyLabel {
    pub(super) node: NodeId,
    /// Whether the kernel confirmed its pages' node.
    pub(super) is_verified: bool,
    /// The same for copies that descend from one filling, and so are equal whatever a closure did.
    pub(super) lineage: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Label {
    Copy(CopyLabel),
    Filling { thread: u32 },
}

impl Key {
    pub(super) fn named(name: &str, bytes: usize) -> Result<Self, Error> {
        if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
            let expected = format_args!(
                "a name for a shared replica; use 1 to {LONGEST_NAME} bytes and no control character"
            );
            return Err(Error::invalid(name, expected));
        }
        Ok(Self(format!("name:{bytes}:{name}")))
    }

    pub(super) fn of_file(version: &str) -> Self {
        Self(format!("file:{version}"))
    }

    pub(super) fn file_name(&self, label: Label) -> String {
        match label {
            Label::Copy(CopyLabel { node, is_verified, lineage }) => {
                let placed = if is_verified { "verified" } else { "touched" };
                format!("{COPY}{node}:{placed}:{lineage:x}:{}", self.0)
            }
            Label::Filling { thread } => format!("{FILLING}{thread}:{}", self.0),
        }
    }

    /// Reads the target of a link in `/proc/PID/fd`, if that is a file of this key.
    pub(super) fn label_in(&self, target: &str) -> Option<Label> {
        let name = target.strip_prefix("/memfd:")?.strip_suffix(" (deleted)")?;
        if let Some(fields) = name.strip_prefix(FILLING) {
            let (thread, _) = fields.split_once(':').filter(|&(_, key)| key == self.0)?;
            return Some(Label::Filling { thread: thread.parse().ok()? });
        }
        let mut fields = name.strip_prefix(COPY)?.splitn(4, ':');
        let node = NodeId::new(fields.next()?.parse().ok()?);
        let is_verified = fields.next()? == "verified";
        let lineage = u64::from_str_radix(fields.next()?, 16).ok()?;
        (fields.next()? == self.0).then_some(Label::Copy(CopyLabel { node, is_verified, lineage }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sub_allocator::memory_file;

    #[test]
    fn the_names_of_version_1_are_written_and_read() {
        let key = Key::named("a:b (deleted)", 12).unwrap();
        let copy = CopyLabel { node: NodeId::new(3), is_verified: true, lineage: 255 };
        for (label, name) in [
            (Label::Copy(copy), "numapool-replica:1:3:verified:ff:name:12:a:b (deleted)"),
            (Label::Filling { thread: 7 }, "numapool-filling:1:7:name:12:a:b (deleted)"),
        ] {
            let target = format!("/memfd:{name} (deleted)");
            assert_eq!((&*key.file_name(label), key.label_in(&target)), (name, Some(label)));
            assert_eq!(Key::named("a:b", 12).unwrap().label_in(&target), None);
        }
    }

    #[test]
    fn the_kernel_takes_the_longest_name() {
        let key = Key::named(&"n".repeat(LONGEST_NAME), 1 << 48).unwrap();
        let copy = CopyLabel { node: NodeId::new(1023), is_verified: true, lineage: u64::MAX };
        memory_file::create(&key.file_name(Label::Copy(copy))).unwrap();
    }
}
