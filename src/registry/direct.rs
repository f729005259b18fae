//! A mapping of its own, whose shares lie on chosen nodes and count in those nodes' figures.
