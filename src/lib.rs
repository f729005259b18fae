#![doc = include_str!("../README.md")]
#![warn(missing_docs, missing_debug_implementations)]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("numapool supports 64-bit Linux only");

mod vocabulary;

mod os;

pub mod topology;

pub use vocabulary::{
    AllocError, Allocator, Amount, ByteSize, Cause, CpuSet, Error, ErrorKind, NodeId, NodeSet,
    Policy, Pressure, PressureLevel, Region,
};
