//! Reads the matrix of distances between nodes.

use std::collections::BTreeMap;

use super::element::Element;
use crate::types::NodeId;

pub(super) type Rows = BTreeMap<NodeId, BTreeMap<NodeId, u32>>;

const MEANS_LATENCY: u32 = 4;

/// Versions 2 and 3 keep matrices beside the machine, and not all are about nodes.
pub(super) fn read(topology: Element<'_>, nodes: &[u32]) -> Result<Rows, String> {
    let is_node_latency = |matrix: &Element<'_>| {
        matrix.get("type") == Some("NUMANode")
            && matrix.number::<u32>("kind").is_ok_and(|kind| kind & MEANS_LATENCY != 0)
    };
    let Some(matrix) = topology.children("distances2").find(is_node_latency) else {
        return Ok(Rows::new());
    };
    checked(matrix, &numbers(matrix, "indexes")?, &numbers(matrix, "u64values")?, nodes)
}

/// Version 1 keeps multiples of a base inside the machine, in the file's order of `nodes`.
pub(super) fn read_v1(machine: Element<'_>, nodes: &[u32]) -> Result<Rows, String> {
    let covers_nodes = |matrix: &Element<'_>| matrix.number("nbobjs") == Ok(nodes.len());
    let Some(matrix) = machine.children("distances").find(covers_nodes) else {
        return Ok(Rows::new());
    };
    let factor = |text: &str| text.parse::<f64>().ok().filter(|it| (0.0..1e4).contains(it));
    let base = matrix.read("latency_base", factor)?;
    let distance = |it: Element<'_>| Ok((base * it.read("value", factor)?).round() as u32);
    let values = matrix.children("latency").map(distance).collect::<Result<Vec<_>, String>>()?;
    checked(matrix, nodes, &values, nodes)
}

fn checked(
    matrix: Element<'_>,
    ids: &[u32],
    values: &[u32],
    nodes: &[u32],
) -> Result<Rows, String> {
    let count = ids.len();
    let known = || nodes.iter().filter(|node| ids.contains(node)).count();
    if count > nodes.len() || known() != count || values.len() != count * count {
        return Err(matrix.damage("the distances do not match the nodes"));
    }
    if count < 2 {
        return Ok(Rows::new());
    }
    let ids = || ids.iter().copied().map(NodeId::new);
    let rows = values.chunks(count).map(|row| ids().zip(row.iter().copied()).collect());
    Ok(ids().zip(rows).collect())
}

fn numbers(matrix: Element<'_>, tag: &'static str) -> Result<Vec<u32>, String> {
    let words = matrix.children(tag).flat_map(|it| it.0.text().unwrap_or("").split_whitespace());
    let not_numbers = |_| matrix.damage(&format!("{tag} holds more than numbers"));
    words.map(|word| word.parse().map_err(not_numbers)).collect()
}
