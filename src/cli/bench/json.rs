//! The results, for programs.

use numapool::traffic::{Figure, LoadPoint, MatrixCell, Metric, Note, Report, SizePoint, Stores};
use serde_json::{Value, json};

use super::columns::{self, Column};

/// Adds each median under its key, and the spreads and means in objects with the same keys.
fn with_figures<'a>(
    mut object: Value,
    figures: impl IntoIterator<Item = (&'a str, Option<Figure>)>,
) -> Value {
    let (mut spreads, mut means) = (json!({}), json!({}));
    for (key, figure) in figures {
        object[key] = json!(figure.map(|it| it.median()));
        spreads[key] = json!(figure.map(|it| it.spread_percent()));
        means[key] = json!(figure.map(|it| it.mean()));
    }
    object["spread_pct"] = spreads;
    object["mean"] = means;
    object
}

fn with_columns(object: Value, columns: &[Column], of: impl Fn(Metric) -> Option<Figure>) -> Value {
    let mut object = with_figures(object, columns.iter().map(|it| (it.key, of(it.metric))));
    let stores = |column: &Column| {
        let is_ordinary = of(column.metric)?.stores()? == Stores::Ordinary;
        Some((column.key, if is_ordinary { "ordinary" } else { "non-temporal" }))
    };
    object["stores"] = columns.iter().filter_map(stores).collect();
    object
}

fn cell(cell: &MatrixCell, columns: &[Column]) -> Value {
    let facts = json!({
        "cpu_node": cell.cpu_node().get(),
        "memory_node": cell.memory_node().get(),
        "pages_on_node_pct": cell.percent_on_node(),
        "threads": cell.threads(),
        "buffer_bytes": cell.buffer_bytes(),
    });
    with_columns(facts, columns, |metric| cell.figure(metric))
}

fn load_point(point: &LoadPoint) -> Value {
    let figures = [("load_gbps", point.load()), ("latency_ns", Some(point.latency()))];
    let mut object = with_figures(json!({}), figures);
    if point.load().is_none() {
        object["load_gbps"] = json!(0.0);
    }
    object
}

fn size_point(point: &SizePoint) -> Value {
    with_figures(json!({"bytes": point.bytes()}), [("latency_ns", Some(point.latency()))])
}

pub(super) fn report(report: &Report) -> Value {
    let pair = |it: &MatrixCell| {
        let mut object = cell(it, columns::ALL);
        object["loaded"] = it.loaded().iter().map(load_point).collect();
        object["sizes"] = it.sizes().iter().map(size_point).collect();
        object
    };
    let together = (!report.together().is_empty()).then(|| {
        let cells: Value =
            report.together().iter().map(|it| cell(it, columns::BANDWIDTHS)).collect();
        with_columns(json!({"cells": cells}), columns::BANDWIDTHS, |metric| report.total(metric))
    });
    let note = |note: &Note| json!({"name": note.name(), "message": note.to_string()});
    json!({
        "instructions": report.instructions(),
        "cells": report.cells().iter().map(pair).collect::<Value>(),
        "together": together,
        "notes": report.notes().iter().map(note).collect::<Value>(),
    })
}
