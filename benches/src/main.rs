//! Benchmarks beside other allocators.

fn main() {}
