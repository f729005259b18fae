//! Records a node's share of a direct mapping as one block.
