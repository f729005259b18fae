//! What the layers do for memory that is mapped directly, past the pool's heap.
