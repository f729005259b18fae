//! A pool's part in memory that is mapped directly, past its heap.
