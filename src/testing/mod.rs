//! What the library's own tests and the fuzz targets run on: a fake kernel, and a rig that audits
//! the whole stack over it.

#[cfg(test)]
pub(crate) mod child;
#[cfg_attr(fuzzing, allow(dead_code))]
#[allow(unsafe_code)]
pub(crate) mod fake_kernel;
#[cfg(test)]
mod faults;
#[cfg(test)]
mod locks;
#[cfg_attr(fuzzing, allow(dead_code))]
pub(crate) mod rig;
#[cfg(test)]
mod several_nodes;
