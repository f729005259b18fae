//! Parsers for the values that several subcommands take.

use numapool::{ByteSize, NodeSet};

pub type Refusal = Box<dyn std::error::Error + Send + Sync>;

pub fn some_nodes(text: &str) -> Result<NodeSet, Refusal> {
    let nodes: NodeSet = text.parse()?;
    if nodes.is_empty() {
        Err("name at least one node, such as 0 or 0,2-3".into())
    } else {
        Ok(nodes)
    }
}

pub fn some_bytes(text: &str) -> Result<ByteSize, Refusal> {
    let size: ByteSize = text.parse()?;
    if size.get() == 0 { Err("give a size above zero, such as 64M".into()) } else { Ok(size) }
}

pub fn pid(text: &str) -> Result<u32, Refusal> {
    text.trim()
        .parse()
        .or(Err("give one process's number, as `numapool top` or pgrep shows".into()))
}
