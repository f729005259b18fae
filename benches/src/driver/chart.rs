//! numapool's time as a ratio to mimalloc's, as bars that grow from 1 on a logarithmic axis.

use crate::contender::{GLOBAL, PRELOAD, REGISTRY};
use crate::jobs::Row;
use crate::report::time_ratio;

const WIDTH: f64 = 720.0;
const TOP: f64 = 76.0;
const BAR: f64 = 11.0;
const GAP: f64 = 9.0;
const TICKS: [f64; 6] = [0.0625, 0.125, 0.25, 0.5, 1.0, 2.0];
const COLOURS: [&str; 3] = ["#0072b2", "#e69f00", "#009e73"];

fn x_of(ratio: f64) -> f64 {
    540.0 + 95.0 * ratio.clamp(TICKS[0], 2.5).log2()
}

fn text(x: f64, y: f64, anchor: &str, size: u8, words: &str) -> String {
    format!(
        r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" font-size="{size}">{words}</text>"#
    )
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(
        r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" fill="{colour}"/>"#
    )
}

pub fn svg(rows: &[Row]) -> String {
    let suites = [GLOBAL, PRELOAD, REGISTRY];
    let (mut bars, mut y) = (Vec::new(), TOP);
    for row in rows {
        let top = y;
        for (suite, colour) in suites.iter().zip(COLOURS) {
            let Some(ratio) = row.cells(suite).map(|cells| time_ratio(&cells, 1)) else { continue };
            let (end, one) = (x_of(ratio), x_of(1.0));
            let (label_x, anchor) =
                if ratio <= 1.0 { (end - 4.0, "end") } else { (end + 4.0, "start") };
            bars.push(rectangle(end.min(one), y, (end - one).abs().max(1.0), BAR - 1.0, colour));
            bars.push(text(label_x, y + 9.0, anchor, 10, &format!("{ratio:.2}")));
            y += BAR;
        }
        bars.push(text(16.0, f64::midpoint(top, y) + 4.0, "start", 13, row.job.name));
        y += GAP;
    }
    let height = y + 24.0;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif">"#
        ),
        rectangle(0.0, 0.0, WIDTH, height, "white"),
        text(16.0, 26.0, "start", 16, "numapool's time ÷ mimalloc's (left of 1 is faster)"),
    ];
    for ((suite, colour), x) in suites.iter().zip(COLOURS).zip([16.0, 136.0, 266.0]) {
        parts.push(rectangle(x, 42.0, 12.0, 12.0, colour));
        parts.push(text(x + 18.0, 53.0, "start", 13, suite.title));
    }
    for tick in TICKS {
        let colour = if tick == 1.0 { "#444" } else { "#e4e4e4" };
        parts.push(rectangle(x_of(tick) - 0.5, TOP - 6.0, 1.0, y - TOP + 6.0, colour));
        parts.push(text(x_of(tick), y + 14.0, "middle", 11, &tick.to_string()));
    }
    parts.extend(bars);
    parts.join("\n") + "\n</svg>\n"
}
