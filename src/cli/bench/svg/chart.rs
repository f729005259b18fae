//! Latency as a line.

use numapool::ByteSize;
use numapool::traffic::{Figure, MatrixCell};

use super::Panel;
use crate::bench::words;
use crate::present::markup;

const WIDTH: usize = 410;
const HEIGHT: usize = 240;
/// The plot's edges within the panel.
const LEFT: usize = 56;
const RIGHT: usize = WIDTH - 24;
const TOP: usize = 46;
const BOTTOM: usize = HEIGHT - 24;

/// Places along an axis, each with its label. The axis runs from the first to the last.
struct Axis(Vec<(f64, String)>);

impl Axis {
    /// From zero, in round steps.
    fn linear(most: f64, unit: &str) -> Self {
        let decade = 10f64.powf((most / 4.0).log10().floor());
        let round = [1.0, 2.0, 5.0].into_iter().find(|it| 4.0 * it * decade >= most);
        let step = round.unwrap_or(10.0) * decade;
        let decimals = (-step.log10()).ceil().max(0.0) as usize;
        let ticks = (0..=(most / step).ceil() as u32).map(|index| f64::from(index) * step);
        Self(ticks.map(|at| (at, format!("{at:.decimals$} {unit}"))).collect())
    }

    /// For the logarithms of values: at most five whole ones, evenly spaced, that cover them all.
    fn logarithmic(logs: impl Iterator<Item = f64> + Clone, label: impl Fn(i32) -> String) -> Self {
        let first = logs.clone().fold(f64::MAX, f64::min).floor() as i32;
        let span = (logs.fold(f64::MIN, f64::max).ceil() as i32).abs_diff(first).max(1);
        let step = span.div_ceil(4);
        let ticks = (0..=span.div_ceil(step)).map(|index| first + (index * step) as i32);
        Self(ticks.map(|at| (f64::from(at), label(at))).collect())
    }

    fn pixel(&self, value: f64, [start, end]: [usize; 2]) -> usize {
        let (first, last) = (self.0[0].0, self.0[self.0.len() - 1].0);
        let share = (value - first) / (last - first);
        (start as f64 + share * (end as f64 - start as f64)).round() as usize
    }
}

struct Point {
    x: f64,
    y: f64,
    hint: String,
}

fn hint(at: impl std::fmt::Display, latency: Figure) -> String {
    format!("{at}: {} ns, spread {}", words::median(latency), words::spread(latency))
}

fn chart(title: &str, cell: &MatrixCell, [across, up]: [Axis; 2], points: &[Point]) -> Panel {
    let mut panel = Panel::new(WIDTH, HEIGHT);
    panel.text([0, 14], "heading", title);
    panel.text([0, 30], "small", &words::pair(cell));
    let (x, y) = (|it| across.pixel(it, [LEFT, RIGHT]), |it| up.pixel(it, [BOTTOM, TOP]));
    let mut rules = String::new();
    for (at, label) in &across.0 {
        rules += &format!("M{} {TOP}V{BOTTOM}", x(*at));
        panel.text([x(*at), BOTTOM + 18], "small middle", label);
    }
    for (at, label) in &up.0 {
        rules += &format!("M{LEFT} {}H{RIGHT}", y(*at));
        panel.text([LEFT - 8, y(*at) + 4], "small end", label);
    }
    let line: String = points.iter().map(|it| format!("{},{} ", x(it.x), y(it.y))).collect();
    panel.elements += &format!(
        "<path d=\"{rules}\" stroke=\"#dfe3e8\"/>\n\
         <polyline points=\"{line}\" fill=\"none\" stroke=\"#1f5fa8\" stroke-width=\"2\"/>\n"
    );
    for point in points {
        let (x, y, hint) = (x(point.x), y(point.y), markup(&point.hint));
        panel.elements += &format!(
            "<circle cx=\"{x}\" cy=\"{y}\" r=\"3\" fill=\"#1f5fa8\"><title>{hint}</title></circle>\n"
        );
    }
    panel
}

pub(super) fn sizes(cell: &MatrixCell) -> Option<Panel> {
    cell.sizes().first()?;
    let points = cell.sizes().iter().map(|it| Point {
        x: (it.bytes() as f64).log2(),
        y: it.latency().median().log10(),
        hint: hint(ByteSize::new(it.bytes()), it.latency()),
    });
    let points: Vec<Point> = points.collect();
    let across =
        Axis::logarithmic(points.iter().map(|it| it.x), |at| ByteSize::new(1 << at).to_string());
    let up = Axis::logarithmic(points.iter().map(|it| it.y), |at| format!("{} ns", 10f64.powi(at)));
    Some(chart(words::SIZES, cell, [across, up], &points))
}

pub(super) fn loaded(cell: &MatrixCell) -> Option<Panel> {
    let points = cell.loaded().iter().map(|it| {
        let load = it.load().map_or(0.0, |load| load.median());
        Point {
            x: load,
            y: it.latency().median(),
            hint: hint(format!("{load:.1} GB/s"), it.latency()),
        }
    });
    let points: Vec<Point> = points.collect();
    let across = Axis::linear(points.iter().map(|it| it.x).reduce(f64::max)?, "GB/s");
    let up = Axis::linear(points.iter().map(|it| it.y).reduce(f64::max)?, "ns");
    Some(chart(words::LOADED, cell, [across, up], &points))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis) -> String {
        axis.0.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(",")
    }

    #[test]
    fn an_axis_covers_its_values_in_round_steps() {
        assert_eq!(labels(Axis::linear(130.0, "ns")), "0 ns,50 ns,100 ns,150 ns");
        assert_eq!(labels(Axis::linear(0.35, "s")), "0.0 s,0.1 s,0.2 s,0.3 s,0.4 s");
        let of =
            |logs: &[f64]| labels(Axis::logarithmic(logs.iter().copied(), |at| at.to_string()));
        assert_eq!([of(&[12.0, 29.5]), of(&[10.0])], ["12,17,22,27,32", "10,11"]);
    }
}
