//! Nodes, CPUs, distances and devices, and what this process may use of them.
