//! Tests that need a kernel with several NUMA nodes.
