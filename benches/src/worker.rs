//! The `main` of every worker.

use std::process::ExitCode;
use std::sync::OnceLock;

use crate::heap::Heap;
use crate::{probes, workloads};

static ON_EACH_THREAD: OnceLock<fn()> = OnceLock::new();

/// Has this thread, and each that a workload starts, call `first` before it allocates.
pub fn begin_each_thread_with(first: fn()) {
    ON_EACH_THREAD.get_or_init(|| first)();
}

pub(crate) fn begin_thread() {
    ON_EACH_THREAD.get().inspect(|first| first());
}

/// Runs the workload or probe that `arguments` name, and prints the peak of resident memory in
/// MiB followed by its results.
pub fn main(heap: impl Heap, arguments: &[String]) -> ExitCode {
    let results = arguments.split_first().and_then(|(name, numbers)| {
        let numbers: Vec<usize> =
            numbers.iter().map(|text| text.parse().ok()).collect::<Option<_>>()?;
        workloads::run(heap, name)
            .map(|time| vec![time])
            .or_else(|| probes::run(heap, name, &numbers))
    });
    let Some(results) = results else {
        eprintln!("{arguments:?} names no workload; workers are meant to be run by scripts/bench");
        return ExitCode::from(2);
    };
    let figures = [probes::own_memory_mib("VmHWM")].into_iter().chain(results);
    println!("{}", figures.map(|figure| format!("{figure:.3}")).collect::<Vec<_>>().join(" "));
    ExitCode::SUCCESS
}

/// The process's arguments, without its name.
pub fn arguments() -> Vec<String> {
    std::env::args().skip(1).collect()
}
