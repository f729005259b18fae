//! What a test is, and what it needs.

use std::any::type_name_of_val;
use std::time::Duration;

use crate::{HostFile, Machine};

/// A function that panics to fail. It runs in a process of its own, once on each of its machines.
pub struct Test {
    pub(crate) name: String,
    pub(crate) body: Box<dyn Fn()>,
    pub(crate) machines: &'static [Machine],
    pub(crate) harmless: bool,
    pub(crate) files: Vec<HostFile>,
    pub(crate) expects_oom_kill: bool,
    pub(crate) timeout: Duration,
}

impl Test {
    /// A test that takes little memory, changes only its own processes and assumes no node ids.
    /// It runs on the host where that has the machine's shape. Its name is the function's path.
    pub fn harmless(body: impl Fn() + 'static, machines: &'static [Machine]) -> Self {
        let path = type_name_of_val(&body);
        let name = path.split_once("::").map_or(path, |(_crate, name)| name).to_owned();
        assert!(!machines.is_empty(), "{name} would run on no machine");
        Self {
            name,
            body: Box::new(body),
            machines,
            harmless: true,
            files: Vec::new(),
            expects_oom_kill: false,
            timeout: Duration::from_secs(120),
        }
    }

    /// A test that fills memory, changes cgroups or sysctls, or relies on a guest's exact shape.
    pub fn guest_only(body: impl Fn() + 'static, machines: &'static [Machine]) -> Self {
        Self { harmless: false, ..Self::harmless(body, machines) }
    }

    /// Names a test whose body is a closure.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Makes a file of the host available to the test.
    pub fn with(mut self, file: HostFile) -> Self {
        self.files.push(file);
        self
    }

    /// Lets the kernel kill for memory during the test, which otherwise fails it in a guest.
    pub fn expecting_oom_kill(self) -> Self {
        Self { expects_oom_kill: true, ..self }
    }

    /// Changes how long the test may take before it counts as hung.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}
