//! A summary as one page that loads nothing. Its script only sorts the tables.

use std::fmt::Display;

use super::sections::{Datum, Section, overview, sections};
use super::summary::{NodeSummary, Summary};
use crate::present::markup;

const ROWS_SHOWN: usize = 2000;

fn text(text: impl Display) -> String {
    markup(&text.to_string())
}

pub(super) fn page(name: &str, summary: &Summary) -> String {
    let (name, overview) = (text(name), text(overview(summary)));
    let warning = |it| format!("<p class=\"warning\">Warning: {}.</p>\n", text(it));
    let warnings: String = summary.warnings.iter().map(warning).collect();
    let timelines: String = summary.nodes.iter().map(|node| timeline(node, summary)).collect();
    let tables: String = sections(summary).iter().map(table).collect();
    let head = include_str!("head.html");
    let (style, script) = (include_str!("page.css"), include_str!("page.js"));
    format!(
        r#"{head}<title>{name} · numapool report</title>
<style>{style}</style>
<h1>{name}</h1>
<p>{overview}</p>
{warnings}<div class="cards">
{timelines}</div>
<div class="cards">
{tables}</div>
<script>{script}</script>
</html>
"#
    )
}

/// The drawing is 1,000 by 100 and is stretched to fit, so its labels are outside it.
fn timeline(node: &NodeSummary, summary: &Summary) -> String {
    let x = |ns| 1000.0 * ns as f64 / summary.duration_ns.max(1) as f64;
    let y = |bytes| 100.0 - 100.0 * bytes as f64 / node.peak_bytes.max(1) as f64;
    let point = |&(ns, bytes)| format!("H{:.1}V{:.1}", x(ns), y(bytes));
    let outline: String = node.timeline.iter().map(point).collect();
    let failures = summary.failures.iter().filter(|it| it.node == node.id);
    let failures: String = failures.map(|it| format!("M{:.1} 0V100", x(it.ns))).collect();
    let key = if failures.is_empty() { "" } else { r#" <span class="failed">| failures</span>"# };
    let name = node.name();
    let [peak, half] = [1, 2].map(|part| Datum::Bytes(Some(node.peak_bytes / part)));
    let [reached, middle, end] =
        [node.peak_ns, summary.duration_ns / 2, summary.duration_ns].map(Datum::Nanos);
    format!(
        r#"<section><h2>{name} <small>live bytes, peak {peak} at {reached}{key}</small></h2>
<div class="chart"><div class="y"><span>{peak}</span><span>{half}</span><span>0</span></div>
<svg viewBox="0 0 1000 100" preserveAspectRatio="none" role="img" aria-label="{name}: live bytes">
<path class="grid" d="M0 0H1000M0 50H1000"/><path class="live" d="M0 100{outline}H1000V100Z"/>
<path class="peak" d="M{:.1} 0V100"/><path class="failure" d="{failures}"/></svg>
<div class="x"><span>0</span><span>{middle}</span><span>{end}</span></div></div></section>
"#,
        x(node.peak_ns)
    )
}

fn table(Section { title, columns, rows }: &Section) -> String {
    let heading = |(title, first): (&&str, &Datum)| {
        let class = first.magnitude().map_or(r#" class="text""#, |_| "");
        format!("<th{class}><button>{title}</button></th>")
    };
    let cell = |datum: &Datum| match datum.magnitude() {
        Some(value) => format!(r#"<td data-value="{value}">{}</td>"#, text(datum)),
        None => format!(r#"<td class="text">{}</td>"#, text(datum)),
    };
    let row = |row: &Vec<Datum>| format!("<tr>{}</tr>\n", row.iter().map(cell).collect::<String>());
    let headings: String = columns.iter().zip(&rows[0]).map(heading).collect();
    let body: String = rows.iter().take(ROWS_SHOWN).map(row).collect();
    let class = if columns.len() > 5 { r#" class="wide""# } else { "" };
    let note = match rows.len() > ROWS_SHOWN {
        true => format!(" <small>the first {ROWS_SHOWN} of {}</small>", rows.len()),
        false => String::new(),
    };
    format!(
        "<section{class}><h2>{title}{note}</h2><div class=\"scroll\"><table>\n\
         <thead><tr>{headings}</tr></thead>\n<tbody>\n{body}</tbody></table></div></section>\n"
    )
}
