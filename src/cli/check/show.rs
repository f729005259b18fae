//! What `check` found, for people and for programs.

use numapool::{ByteSize, NodeId, NodeSet, Policy, ProcessLimit};
use serde_json::{Value, json};

use super::{Filled, Findings};
use crate::present::{self, Align, Cell, Style, Table};

pub(super) fn json(findings: &Findings) -> Value {
    let node = |filled: &Filled| {
        json!({
            "id": filled.stats.node().get(),
            "policy": filled.policy.to_string(),
            "pinned": filled.pinned,
            "live_bytes": filled.stats.live_bytes(),
            "peak_bytes": filled.stats.peak_bytes(),
            "held_bytes": filled.stats.held_bytes(),
            "pages_on_node_pct": filled.percent_on_node,
        })
    };
    let failed = |(node, error): &(NodeId, String)| json!({"id": node.get(), "error": error});
    let skipped = |(node, reason): &(NodeId, &str)| json!({"id": node.get(), "reason": reason});
    let limit = |it: &ProcessLimit| json!({"name": it.name(), "effect": it.effect(), "remedy": it.remedy()});
    json!({
        "size_bytes": findings.size.get(),
        "nodes": findings.filled.iter().map(node).collect::<Vec<_>>(),
        "failed": findings.failed.iter().map(failed).collect::<Vec<_>>(),
        "skipped": findings.skipped.iter().map(skipped).collect::<Vec<_>>(),
        "limits": findings.limits.iter().map(limit).collect::<Vec<_>>(),
    })
}

pub(super) fn text(findings: &Findings) -> String {
    let skipped = grouped(findings.skipped.iter().copied()).into_iter().map(|(nodes, reason)| {
        present::paragraph(&format!("Skipped {}: {reason}.", present::nodes(&nodes)))
    });
    let sections = [
        summary(findings),
        node_table(&findings.filled),
        skipped.collect(),
        limit_table(&findings.limits),
    ];
    sections.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Nodes that have the same thing to say share a line.
fn grouped<T: PartialEq>(rows: impl Iterator<Item = (NodeId, T)>) -> Vec<(NodeSet, T)> {
    let mut groups: Vec<(NodeSet, T)> = Vec::new();
    for (node, row) in rows {
        match groups.iter_mut().find(|(_, other)| *other == row) {
            Some((nodes, _)) => _ = nodes.insert(node),
            None => groups.push((NodeSet::from_iter([node]), row)),
        }
    }
    groups
}

fn summary(findings: &Findings) -> String {
    let Findings { size, filled, failed, .. } = findings;
    if filled.is_empty() || !failed.is_empty() {
        return String::new();
    }
    let verdict = match filled.iter().map(|it| it.percent_on_node).collect::<Option<Vec<_>>>() {
        None => "the kernel will not say where the pages are",
        Some(all) if all.iter().all(|&it| it == 100.0) => "the kernel confirms every page",
        Some(_) => "some pages went to other nodes",
    };
    match filled.len() {
        1 => format!("Wrote {size} on node {}; {verdict}.\n", filled[0].stats.node()),
        nodes => format!("Wrote {size} on each of {nodes} nodes; {verdict}.\n"),
    }
}

fn node_table(filled: &[Filled]) -> String {
    let mut table = Table::new([
        ("Node", Align::Left),
        ("Policy", Align::Left),
        ("Worker", Align::Left),
        ("Live", Align::Right),
        ("Peak", Align::Right),
        ("Held", Align::Right),
        ("On node", Align::Right),
    ]);
    let rows = filled.iter().map(|it| {
        let bytes = [it.stats.live_bytes(), it.stats.peak_bytes(), it.stats.held_bytes()];
        (it.stats.node(), (it.policy, it.pinned, bytes, it.percent_on_node))
    });
    for (nodes, (policy, pinned, bytes, percent)) in grouped(rows) {
        let style = if policy == Policy::Strict { Style::Plain } else { Style::Warning };
        let [live, peak, held] = bytes.map(|bytes| Cell::new(ByteSize::new(bytes)));
        table.row([
            Cell::new(nodes),
            Cell::styled(policy, style),
            Cell::new(if pinned { "pinned" } else { "unpinned" }),
            live,
            peak,
            held,
            match percent {
                None => Cell::styled("unknown", Style::Faint),
                Some(it) if it == 100.0 => Cell::styled(present::percent(it), Style::Good),
                Some(it) => Cell::styled(present::percent(it), Style::Bad),
            },
        ]);
    }
    table.to_string()
}

fn limit_table(limits: &[ProcessLimit]) -> String {
    let mut table = Table::new([("Limit", Align::Left), ("Effect and remedy", Align::Left)]);
    for limit in limits {
        table.row([Cell::new(limit.name()), Cell::new(limit.effect())]);
        table.row([Cell::new(""), Cell::styled(format!("-> {}", limit.remedy()), Style::Faint)]);
    }
    table.to_string()
}
