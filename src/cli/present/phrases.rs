//! Figures and sentences as the subcommands write them.

use numapool::{NodeId, NodeSet};

use super::WIDTH;
use super::text::{escape, wrap};

/// "node 1", "nodes 0,2-3".
pub fn nodes(nodes: &NodeSet) -> String {
    format!("node{} {nodes}", if nodes.len() == 1 { "" } else { "s" })
}

/// The id, or "none" for unplaced memory.
pub fn node_or_none(node: Option<NodeId>) -> String {
    node.map_or("none".to_owned(), |node| node.to_string())
}

/// Rounded down, so that "100%" means all.
pub fn percent(percent: f64) -> String {
    format!("{}%", (percent * 10.0).floor() / 10.0)
}

/// `text`, escaped and wrapped, with a newline after every line.
pub fn paragraph(text: &str) -> String {
    wrap(&escape(text), WIDTH).join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    #[test]
    fn nearly_all_is_not_shown_as_all() {
        assert_eq!([100.0, 99.999, 0.0].map(super::percent), ["100%", "99.9%", "0%"]);
    }
}
