//! Turns a scenario into one test for each way in to the heap.

use std::any::type_name_of_val;
use std::env;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

pub use numa_tests::LIBRARY;
use numa_tests::{HostFile, Machine, Test, program_on_path};

use crate::heap::Heap;

const NUMACTL: HostFile = HostFile::new("numactl", || program_on_path("numactl"));

/// The path that `LD_PRELOAD` gets, since the checkout's may have a space in it.
const LINK: &str = "/tmp/libnumapool.so";
const HEAPS: [Heap; 3] = [Heap::GlobalAlloc, Heap::Preload, Heap::Glibc];
const RUN_SCENARIO: &str = "--scenario";

/// Prepares the guest and then starts the scenario, as often as it likes.
type Setting = Rc<dyn Fn(&Launcher)>;

pub struct Plan {
    name: String,
    scenario: fn(Heap),
    machines: &'static [Machine],
    setting: Setting,
    uses_numactl: bool,
    heaps: &'static [Heap],
}

#[macro_export]
macro_rules! plan {
    ($scenario:path) => {
        $crate::launch::Plan::new(&$scenario, $scenario)
    };
}

impl Plan {
    pub fn new(item: &impl Sized, scenario: fn(Heap)) -> Self {
        let name = type_name_of_val(item).split_once("::").unwrap().1.to_owned();
        let setting = Rc::new(|launcher: &Launcher| launcher.start(&[]));
        Self {
            name,
            scenario,
            machines: &[Machine::TwoNodes],
            setting,
            uses_numactl: false,
            heaps: &HEAPS[..2],
        }
    }

    pub fn on(self, machines: &'static [Machine]) -> Self {
        Self { machines, ..self }
    }

    pub fn under(self, label: &str, setting: impl Fn(&Launcher) + 'static) -> Self {
        Self { name: format!("{}::{label}", self.name), setting: Rc::new(setting), ..self }
    }

    pub fn under_numactl(self, variables: &'static [&str], option: &'static str) -> Self {
        let start = move |launcher: &Launcher| {
            launcher.start(&[variables, &[NUMACTL.path().to_str().unwrap(), option]].concat());
        };
        Self { uses_numactl: true, ..self.under(&format!("numactl{option}"), start) }
    }

    /// Shows that the scenario asks nothing that glibc's `malloc` does not give.
    pub fn beside_glibc(self) -> Self {
        Self { heaps: &HEAPS, ..self }
    }

    pub fn into_tests(self) -> impl Iterator<Item = Test> {
        self.heaps.iter().map(move |&heap| {
            let (launcher, setting) =
                (Launcher { name: self.name.clone(), heap }, self.setting.clone());
            let test = Test::guest_only(move || setting(&launcher), self.machines);
            let test = test
                .named(format!("{}::{heap:?}", self.name))
                .with(LIBRARY)
                .timeout(Duration::from_secs(240));
            if self.uses_numactl { test.with(NUMACTL) } else { test }
        })
    }
}

pub struct Launcher {
    name: String,
    heap: Heap,
}

impl Launcher {
    /// `prefix` is what `env` takes before the program: variables, and then a wrapper.
    pub fn start(&self, prefix: &[&str]) {
        let mut command = Command::new("env");
        if self.heap == Heap::Preload {
            let _ = std::os::unix::fs::symlink(LIBRARY.path(), LINK);
            command.arg(format!("LD_PRELOAD={LINK}"));
        }
        command.args(prefix).arg(env::current_exe().unwrap());
        let status = command.args([RUN_SCENARIO, &self.name, &format!("{:?}", self.heap)]).status();
        assert!(status.unwrap().success(), "{command:?} failed");
    }
}

/// Runs a scenario if this process was started for one.
pub fn run_if_asked(plans: &[Plan]) -> bool {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [flag, name, heap] = &arguments[..] else { return false };
    if flag == RUN_SCENARIO {
        let plan = plans.iter().find(|plan| plan.name == *name).unwrap();
        (plan.scenario)(HEAPS.into_iter().find(|it| format!("{it:?}") == *heap).unwrap());
    }
    flag == RUN_SCENARIO
}
