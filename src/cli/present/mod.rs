//! Presentation that all subcommands share.

mod output;
mod output_file;
mod phrases;
mod style;
mod table;
mod text;

pub use output::{print, print_json};
pub use output_file::OutputFile;
pub use phrases::{node_or_none, nodes, paragraph, percent};
pub use style::Style;
pub use table::{Align, Cell, Table, matrix};
pub use text::{count, escape, markup, wrap};

/// The columns that output for people keeps within.
pub const WIDTH: usize = 80;
