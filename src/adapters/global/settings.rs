//! The global allocator's settings, from the environment and the inherited memory policy. They are
//! read inside the first allocation, so nothing here allocates.

use std::fmt::{self, Display};
use std::sync::OnceLock;
use std::time::Duration;

use crate::os::thread::{self, MemoryPolicy};
use crate::os::{Linux, NodeMask, nodes, process, text};
use crate::pool::CREATION;
use crate::types::Policy;

const PREFIX: &str = "NUMAPOOL_";

pub(crate) struct Settings {
    pub(super) policy: Policy,
    pub(super) huge_pages: bool,
    pub(super) idle_delay: Duration,
    /// The nodes that threads may be sent to; never empty.
    pub(super) usable: NodeMask,
    /// The nodes that requests may spill to: more than the usable ones under `numactl --preferred`.
    pub(super) refuges: NodeMask,
    /// Under `numactl --interleave`, all placement is left to the kernel.
    pub(super) is_interleaved: bool,
}

struct Variable {
    name: &'static str,
    expected: &'static str,
    apply: fn(&mut Settings, &str) -> Option<()>,
}

const VARIABLES: &[Variable] = &[
    Variable {
        name: "POLICY",
        expected: "preferred, strict or bind",
        apply: |settings, value| {
            let policies = [
                ("preferred", Policy::Preferred),
                ("strict", Policy::Strict),
                ("bind", Policy::Bind),
            ];
            choose(value, &policies).map(|policy| settings.policy = policy)
        },
    },
    Variable {
        name: "HUGE_PAGES",
        expected: "on or off",
        apply: |settings, value| switch(value).map(|on| settings.huge_pages = on),
    },
    Variable {
        name: "RELEASE_IDLE_MS",
        expected: "a number of milliseconds, or never",
        apply: |settings, value| {
            let millis = || text::number(value.as_bytes()).map(|n| Duration::from_millis(n as u64));
            let delay = choose(value, &[("never", Duration::MAX)]).or_else(millis);
            delay.map(|delay| settings.idle_delay = delay)
        },
    },
    // These two hold for every pool, so the layers that use them read them.
    Variable { name: "LOG", expected: "a path", apply: |_, _| Some(()) },
    Variable { name: "STAT", expected: "on or off", apply: |_, value| switch(value).map(drop) },
    // These two belong to `numapool run`, whose programs inherit them.
    Variable { name: "LIBRARY", expected: "a path", apply: |_, _| Some(()) },
    Variable { name: "SUMMARY_FILE", expected: "a path", apply: |_, _| Some(()) },
];

enum Mistake<'a> {
    Name(&'a [u8]),
    Value(&'static Variable, &'a [u8]),
}

impl Display for Mistake<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn shown(text: &[u8]) -> impl Display {
            text[..text.len().min(40)].escape_ascii()
        }
        match *self {
            Self::Name(name) => {
                write!(f, "{PREFIX}{} is not a setting; these are:", shown(name))?;
                let mut for_users = VARIABLES.iter().filter(|known| known.name != "SUMMARY_FILE");
                for_users.try_for_each(|known| write!(f, " {PREFIX}{}", known.name))
            }
            Self::Value(Variable { name, expected, .. }, value) => {
                write!(f, "{PREFIX}{name}={} is ignored; give {expected}", shown(value))
            }
        }
    }
}

fn choose<T: Copy>(value: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| value.eq_ignore_ascii_case(name)).map(|&(_, choice)| choice)
}

fn switch(value: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 4]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
    let is_on = is_one_of(["on", "1", "true", "yes"]);
    (is_on || is_one_of(["off", "0", "false", "no"])).then_some(is_on)
}

/// Keeps those of `nodes` that are in `limit`, unless none is.
fn narrow(nodes: &mut NodeMask, limit: &NodeMask) {
    if nodes.iter().any(|node| limit.contains(node)) {
        nodes.intersect(limit);
    }
}

impl Settings {
    /// The first call decides; `policy` is what the program asked for, and the environment wins.
    #[inline]
    pub(crate) fn get(policy: Policy) -> &'static Self {
        static SETTINGS: OnceLock<Settings> = OnceLock::new();
        SETTINGS.get().unwrap_or_else(|| {
            // Under a lock that `fork` takes, so that no child inherits a half-made value.
            let creating = CREATION.lock();
            let settings = SETTINGS.get_or_init(|| Self::read(policy));
            drop(creating);
            // The loader may make the first call to `malloc`, too early to start a thread.
            if cfg!(not(numapool_preload)) {
                crate::trace::start_from_environment();
            }
            settings
        })
    }

    #[cold]
    fn read(policy: Policy) -> Self {
        let mut allowed = nodes::with_memory(&Linux).unwrap_or(NodeMask::EMPTY);
        let mut inherited = MemoryPolicy::Local;
        if allowed.iter().count() > 1 {
            inherited = thread::memory_policy().unwrap_or(inherited);
            if let Some(cpuset) = nodes::in_cpuset(&Linux) {
                narrow(&mut allowed, &cpuset);
            }
        } else if allowed.is_empty() {
            allowed.insert(0);
        }
        let mut settings = Self::with_defaults(policy, allowed);
        match inherited {
            MemoryPolicy::Local => {}
            MemoryPolicy::Interleave(_) => settings.is_interleaved = true,
            MemoryPolicy::Prefer(nodes) => narrow(&mut settings.usable, &nodes),
            MemoryPolicy::Bind(nodes) => {
                narrow(&mut settings.usable, &nodes);
                narrow(&mut settings.refuges, &nodes);
            }
        }
        process::for_each_variable(&mut |entry| {
            let mut parts = entry.splitn(2, |&byte| byte == b'=');
            let (name, value) =
                (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            if let Err(mistake) = settings.apply(name, value) {
                process::warn(format_args!("{mistake}"));
            }
        });
        settings
    }

    fn with_defaults(policy: Policy, usable: NodeMask) -> Self {
        let (idle_delay, refuges) = (Duration::from_secs(1), usable.clone());
        Self { policy, huge_pages: true, idle_delay, usable, refuges, is_interleaved: false }
    }

    fn apply<'a>(&mut self, name: &'a [u8], value: &'a [u8]) -> Result<(), Mistake<'a>> {
        let Some(name) = name.strip_prefix(PREFIX.as_bytes()) else { return Ok(()) };
        let variable = VARIABLES.iter().find(|known| known.name.as_bytes() == name);
        let variable = variable.ok_or(Mistake::Name(name))?;
        let text = str::from_utf8(value).ok().map(|text| text.trim().trim_matches(['"', '\'']));
        if text == Some("") {
            return Ok(());
        }
        text.and_then(|text| (variable.apply)(self, text)).ok_or(Mistake::Value(variable, value))
    }

    pub(super) fn check<'a>(name: &'a [u8], value: &'a [u8]) -> Result<(), impl Display + 'a> {
        Self::with_defaults(Policy::Preferred, NodeMask::EMPTY).apply(name, value)
    }

    #[cfg(numapool_preload)]
    pub(crate) fn is_usable(&self, node: crate::types::NodeId) -> bool {
        self.usable.contains(node.get())
    }

    pub(super) fn has_several_nodes(&self) -> bool {
        self.usable.iter().nth(1).is_some()
    }
}
