//! The `numapool` command.

fn main() {}
