//! Replicated, interleaved, partitioned and huge buffers, and moves.
