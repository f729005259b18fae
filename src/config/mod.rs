//! Every setting, and the environment variable that overrides it. Reading them never allocates,
//! since the global heap does so inside the first `malloc`.

mod limits;
mod pool;
mod variables;
mod when_full;

pub(crate) use limits::NodeLimits;
pub use pool::PoolConfig;
pub(crate) use pool::{Watermarks, least_limit, validate_limit};
#[cfg(numapool_preload)]
pub(crate) use variables::is_background_on;
pub(crate) use variables::{
    DEFAULT_SAMPLE_INTERVAL, SAMPLE_INTERVALS, Settings, check_variable, is_stat_on,
    trim_threshold, wanted_sample_interval, with_log_path, with_path,
};
pub use when_full::WhenFull;
