//! The results as one drawing that loads nothing: a heat map for each metric, and the curves.

mod chart;
mod heat_map;

use numapool::traffic::Report;

use super::columns;
use super::grid::Grid;
use super::words;
use crate::present::{markup, wrap};

const MARGIN: usize = 24;
const LEAST_WIDTH: usize = 900;
const LINE: usize = 20;
const LETTERS_PER_LINE: usize = 110;
const STYLE: &str = "text{font:13px sans-serif;fill:#1c1c1c}.title{font-size:20px}\
    .title,.heading,.warning{font-weight:bold}.warning{fill:#b3261e}.small{font-size:11px}\
    .middle{text-anchor:middle}.end{text-anchor:end}";

/// A piece of the drawing, with its top left corner at the origin.
struct Panel {
    width: usize,
    height: usize,
    elements: String,
}

impl Panel {
    fn new(width: usize, height: usize) -> Self {
        Self { width, height, elements: String::new() }
    }

    fn text(&mut self, [x, y]: [usize; 2], class: &str, text: &str) {
        self.elements +=
            &format!("<text x=\"{x}\" y=\"{y}\" class=\"{class}\">{}</text>\n", markup(text));
    }

    /// The `hint` shows under the pointer.
    fn tile(&mut self, [x, y]: [usize; 2], [width, height]: [usize; 2], fill: &str, hint: &str) {
        self.elements += &format!(
            "<rect x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" fill=\"{fill}\" \
             stroke=\"#fff\"><title>{}</title></rect>\n",
            markup(hint)
        );
    }

    /// Puts `panels` below all that is there, in as many rows as it takes.
    fn add_rows(&mut self, panels: impl IntoIterator<Item = Self>) {
        let (mut x, mut y) = (MARGIN, self.height);
        for Self { width, height, elements } in panels {
            if x > MARGIN && x + width + MARGIN > self.width {
                (x, y) = (MARGIN, self.height);
            }
            self.elements += &format!("<g transform=\"translate({x} {y})\">\n{elements}</g>\n");
            x += width + MARGIN;
            self.width = self.width.max(x);
            self.height = self.height.max(y + height + MARGIN);
        }
    }
}

fn paragraphs(each: impl IntoIterator<Item = (&'static str, String)>) -> Panel {
    let mut panel = Panel::new(LEAST_WIDTH - 2 * MARGIN, 0);
    for (class, paragraph) in each {
        for line in wrap(&paragraph, LETTERS_PER_LINE) {
            panel.text([0, panel.height + LINE - 4], class, line);
            panel.height += if class == "title" { LINE + 8 } else { LINE };
        }
    }
    panel
}

pub(super) fn draw(report: &Report) -> String {
    const TITLE: &str = "numapool bench";
    let grid = Grid::new(report);
    let mut head = vec![("title", TITLE.to_owned()), ("plain", words::summary(report))];
    head.extend(words::is_emulated(report).then(|| ("warning", words::NOT_TIMINGS.to_owned())));
    let notes =
        report.notes().iter().map(|it| ("plain", format!("{}: {it}", words::note_name(it))));
    head.extend(notes);
    head.extend(words::footnote(report).map(|it| ("plain", it.to_owned())));

    let mut page = Panel::new(LEAST_WIDTH, MARGIN);
    page.add_rows([paragraphs(head)]);
    page.add_rows(heat_map::key(&grid));
    page.add_rows(grid.measured(columns::ALL).into_iter().map(|it| heat_map::of(&grid, it)));
    page.add_rows(heat_map::together(report));
    let cells = report.cells().iter();
    page.add_rows(cells.clone().filter_map(chart::sizes).chain(cells.filter_map(chart::loaded)));

    let Panel { width, height, elements } = page;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" role=\"img\">\n<title>{TITLE}</title>\n\
         <style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
         {elements}</svg>\n"
    )
}
