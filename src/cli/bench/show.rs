//! The matrix, for people and for programs.

use std::fmt::Display;

use numapool::traffic::{self, Metric, Note, Report};
use numapool::{ByteSize, NodeId, NodeSet};
use serde_json::{Map, Value, json};

use crate::present::{self, Align, Cell, Style, Table};

struct Column {
    metric: Metric,
    title: &'static str,
    key: &'static str,
}

const COLUMNS: [Column; 4] = [
    Column { metric: Metric::Latency, title: "Latency ns", key: "latency_ns" },
    Column { metric: Metric::Read, title: "Read GB/s", key: "read_gbps" },
    Column { metric: Metric::Write, title: "Write GB/s", key: "write_gbps" },
    Column { metric: Metric::Copy, title: "Copy GB/s", key: "copy_gbps" },
];

pub(super) fn json(report: &Report) -> Value {
    let cell = |cell: &traffic::Cell| {
        let mut object =
            json!({"cpu_node": cell.cpu_node().get(), "memory_node": cell.memory_node().get()});
        let mut spreads = Map::new();
        for Column { metric, key, .. } in COLUMNS {
            let figure = cell.figure(metric);
            object[key] = json!(figure.map(|it| it.median()));
            spreads.insert(key.to_owned(), json!(figure.map(|it| it.spread_percent())));
        }
        object["pages_on_node_pct"] = json!(cell.percent_on_node());
        object["threads"] = json!(cell.threads());
        object["buffer_bytes"] = json!(cell.buffer_bytes());
        object["spread_pct"] = Value::Object(spreads);
        object
    };
    let note = |note: &Note| json!({"name": note.name(), "message": note.to_string()});
    json!({
        "instructions": report.instructions(),
        "cells": report.cells().iter().map(cell).collect::<Vec<_>>(),
        "notes": report.notes().iter().map(note).collect::<Vec<_>>(),
    })
}

pub(super) fn text(report: &Report) -> String {
    let side = |node: fn(&traffic::Cell) -> NodeId| -> Vec<NodeId> {
        report.cells().iter().map(node).collect::<NodeSet>().iter().collect()
    };
    let (rows, columns) = (side(traffic::Cell::cpu_node), side(traffic::Cell::memory_node));
    let mut sections = vec![summary(report)];
    if rows.len() == 1 || columns.len() == 1 {
        sections.push(list(report));
    } else {
        sections.extend(COLUMNS.iter().map(|Column { metric, title, .. }| {
            let matrix = present::matrix(r"CPUs \ memory", &rows, &columns, |cpu, memory| {
                report.cell(cpu, memory).map_or(Cell::new(""), |cell| figure(cell, *metric))
            });
            format!("{}\n{matrix}", Style::Heading.paint(title))
        }));
    }
    sections.push(notes(report));
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// "4", or "2 to 8".
fn range<T: Ord + Display>(values: impl Iterator<Item = T> + Clone) -> String {
    match values.clone().min().zip(values.max()) {
        Some((least, most)) if least < most => format!("{least} to {most}"),
        Some((only, _)) => only.to_string(),
        None => String::new(),
    }
}

fn summary(report: &Report) -> String {
    let cells = report.cells().iter();
    let threads = range(cells.clone().map(traffic::Cell::threads));
    let noun = if threads == "1" { "thread" } else { "threads" };
    let size = range(cells.clone().map(|cell| ByteSize::new(cell.buffer_bytes())));
    let placed = match cells.filter_map(traffic::Cell::percent_on_node).reduce(f64::min) {
        None => "placement unknown".to_owned(),
        Some(100.0) => "every page on its node".to_owned(),
        Some(least) => format!("as little as {} on its node", present::percent(least)),
    };
    let instructions = report.instructions();
    present::paragraph(&format!("{threads} {noun} and {size} per node, {instructions}; {placed}."))
}

/// With one row or one column, four matrices would only be harder to read.
fn list(report: &Report) -> String {
    let titles = ["CPU node", "Memory node"].into_iter().chain(COLUMNS.map(|it| it.title));
    let mut table = Table::new(titles.map(|title| (title, Align::Right)));
    for cell in report.cells() {
        let nodes = [cell.cpu_node(), cell.memory_node()].map(Cell::new);
        table.row(nodes.into_iter().chain(COLUMNS.map(|it| figure(cell, it.metric))));
    }
    table.to_string()
}

fn figure(cell: &traffic::Cell, metric: Metric) -> Cell {
    let Some(figure) = cell.figure(metric) else { return Cell::new("") };
    let decimals = [10.0, 100.0].into_iter().filter(|&bound| figure.median() < bound).count();
    let median = format!("{:.decimals$}", figure.median());
    match (figure.is_noisy(), cell.cpu_node() == cell.memory_node()) {
        (true, _) => Cell::styled(format!("~{median}"), Style::Warning),
        (false, true) => Cell::styled(median, Style::Good),
        (false, false) => Cell::new(median),
    }
}

fn notes(report: &Report) -> String {
    if report.notes().is_empty() {
        return String::new();
    }
    let mut table = Table::new([("Note", Align::Left), ("Detail", Align::Left)]);
    for note in report.notes() {
        let name = if note.name() == "noisy" { "noisy (~)" } else { note.name() };
        table.row([Cell::styled(name, Style::Warning), Cell::new(note)]);
    }
    table.to_string()
}
