//! The table of `NUMAPOOL_*` variables.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{NodeLimits, PoolConfig, WhenFull};
use crate::os::{process, text};
use crate::types::{ByteSize, GIB, KIB, NodeId, Policy};

const PREFIX: &str = "NUMAPOOL_";
const PATH_OR_OFF: &str = "a path, or off";

/// The mean bytes between heap samples.
pub(crate) const DEFAULT_SAMPLE_INTERVAL: usize = 512 * KIB;
pub(crate) const SAMPLE_INTERVALS: RangeInclusive<usize> = 1..=1024 * GIB;

/// What a registry's pools are made with.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) pool: PoolConfig,
    pub(crate) node_limits: NodeLimits,
    /// Otherwise `pool.when_full` is a default, which depends on the policy.
    pub(crate) has_chosen_when_full: bool,
}

struct Variable {
    name: &'static str,
    expected: &'static str,
    /// `None` for a bad value.
    apply: fn(&mut Settings, &str) -> Option<()>,
}

/// Those that set something of the global heap have a builder method of the same name on
/// `NumaAlloc`. The rest are only checked here, and read where they are used.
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
            choose(value, &policies).map(|policy| settings.pool.policy = policy)
        },
    },
    Variable {
        name: "LIMIT",
        expected: "a size or a share for every node, such as 4G or 80%; up to 32 for single \
                   nodes, such as 0=4G,1=2G; or none",
        apply: |settings, value| settings.node_limits.parse(value, &mut settings.pool.limit),
    },
    Variable {
        name: "WHEN_FULL",
        expected: "spill, fail, or wait with a time, such as wait:500ms, wait:2s or wait:forever",
        apply: |settings, value| WhenFull::parse(value).map(|it| settings.choose_when_full(it)),
    },
    Variable {
        name: "HUGE_PAGES",
        expected: "on or off",
        apply: |settings, value| switch(value).map(|on| settings.pool.huge_pages = on),
    },
    Variable {
        name: "RELEASE_IDLE_MS",
        expected: "a number of milliseconds, or never",
        apply: |settings, value| {
            let millis = || text::number(value.as_bytes()).map(|n| Duration::from_millis(n as u64));
            let delay = choose(value, &[("never", Duration::MAX)]).or_else(millis);
            delay.map(|delay| settings.pool.idle_delay = delay)
        },
    },
    Variable {
        name: "BACKGROUND",
        expected: "on or off",
        apply: |settings, value| switch(value).map(|on| settings.pool.background = on),
    },
    Variable { name: "LOG", expected: PATH_OR_OFF, apply: check_path },
    Variable {
        name: "PROFILE",
        expected: "on, off, or the mean bytes between samples, from 1B to 1T, such as 64K",
        apply: |_, value| sample_interval(value).map(drop),
    },
    Variable { name: "PROFILE_ON_REFUSAL", expected: PATH_OR_OFF, apply: check_path },
    Variable { name: "PROFILE_AT_EXIT", expected: PATH_OR_OFF, apply: check_path },
    Variable { name: "STAT", expected: "on or off", apply: |_, value| switch(value).map(drop) },
    Variable {
        name: "SYSCALLS",
        expected: "all or minimal",
        apply: |_, value| choose(value, &[("all", ()), ("minimal", ())]),
    },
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
    let is_one_of = |words: &[&str]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
    let is_on = is_one_of(&["on", "1", "true", "yes"]);
    (is_on || is_one_of(&["off", "0", "false", "no", "none"])).then_some(is_on)
}

fn check_path(_: &mut Settings, value: &str) -> Option<()> {
    (switch(value) != Some(true)).then_some(())
}

/// 0 for off. A bare `1` is a switch, as it is for the other variables.
fn sample_interval(value: &str) -> Option<usize> {
    let size =
        || ByteSize::parse(value).map(ByteSize::get).filter(|it| SAMPLE_INTERVALS.contains(it));
    switch(value).map(|is_on| if is_on { DEFAULT_SAMPLE_INTERVAL } else { 0 }).or_else(size)
}

/// Without the spaces and quotes that unit files and `.env` files leave in. `None` if not UTF-8.
fn tidied(value: &[u8]) -> Option<&str> {
    str::from_utf8(value).ok().map(|text| text.trim().trim_matches(['"', '\'']))
}

impl Settings {
    /// Those of the global heap, before the program and the environment have had their say.
    pub(crate) const GLOBAL_HEAP: Self = Self {
        pool: PoolConfig {
            policy: Policy::Preferred,
            when_full: WhenFull::Spill,
            ..PoolConfig::DEFAULT
        },
        node_limits: NodeLimits::NONE,
        has_chosen_when_full: false,
    };

    pub(crate) fn of_registry(pool: PoolConfig) -> Self {
        Self { pool, node_limits: NodeLimits::NONE, has_chosen_when_full: true }
    }

    pub(crate) const fn choose_when_full(&mut self, when_full: WhenFull) {
        (self.pool.when_full, self.has_chosen_when_full) = (when_full, true);
    }

    pub(crate) fn of_node(&self, node: NodeId) -> PoolConfig {
        PoolConfig { limit: self.node_limits.of(node, self.pool.limit), ..self.pool.clone() }
    }

    /// Lets the environment override the program, and reports its mistakes on stderr.
    pub(crate) fn read_environment(&mut self) {
        process::for_each_variable(&mut |entry| {
            let mut parts = entry.splitn(2, |&byte| byte == b'=');
            let (name, value) =
                (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
            if let Err(mistake) = self.apply(name, value) {
                process::warn(format_args!("{mistake}"));
            }
        });
        if self.pool.policy == Policy::Bind && !self.has_chosen_when_full {
            self.pool.when_full = WhenFull::Fail;
        }
    }

    fn apply<'a>(&mut self, name: &'a [u8], value: &'a [u8]) -> Result<(), Mistake<'a>> {
        let Some(name) = name.strip_prefix(PREFIX.as_bytes()) else { return Ok(()) };
        let variable = VARIABLES.iter().find(|known| known.name.as_bytes() == name);
        let variable = variable.ok_or(Mistake::Name(name))?;
        let applied = match tidied(value) {
            Some("") => Some(()),
            Some(text) => (variable.apply)(self, text),
            // A path need not be text.
            None => variable.expected.starts_with("a path").then_some(()),
        };
        applied.ok_or(Mistake::Value(variable, value))
    }
}

pub(crate) fn check_variable<'a>(name: &'a [u8], value: &'a [u8]) -> Result<(), impl Display + 'a> {
    Settings::GLOBAL_HEAP.clone().apply(name, value)
}

fn with_value(name: &str, found: &mut dyn FnMut(&[u8])) {
    process::for_each_variable(&mut |entry| {
        let rest = entry.strip_prefix(PREFIX.as_bytes());
        if let Some([b'=', value @ ..]) = rest.and_then(|it| it.strip_prefix(name.as_bytes())) {
            found(value);
        }
    });
}

/// glibc's variable for how much free memory to keep, which unchanged programs are started with.
pub(crate) fn trim_threshold() -> Option<usize> {
    let mut bytes = None;
    process::for_each_variable(&mut |entry| match entry.strip_prefix(b"MALLOC_TRIM_THRESHOLD_=") {
        Some(b"-1") => bytes = Some(usize::MAX),
        Some(value) => bytes = text::number(value),
        None => {}
    });
    bytes
}

fn switch_of(name: &str) -> Option<bool> {
    let mut is_on = None;
    with_value(name, &mut |value| is_on = tidied(value).and_then(switch));
    is_on
}

/// Whether other processes may read this one's figures.
pub(crate) fn is_stat_on() -> bool {
    switch_of("STAT").unwrap_or(true)
}

/// For the preload, which must know before it has a heap.
#[cfg(numapool_preload)]
pub(crate) fn is_background_on() -> bool {
    switch_of("BACKGROUND").unwrap_or(false)
}

/// What `NUMAPOOL_PROFILE` asks for, with 0 for off.
pub(crate) fn wanted_sample_interval() -> Option<usize> {
    let mut interval = None;
    with_value("PROFILE", &mut |value| interval = tidied(value).and_then(sample_interval));
    interval
}

/// Passes on the path of the memory log, if one is asked for.
pub(crate) fn with_log_path(found: &mut dyn FnMut(&[u8])) {
    with_path("LOG", found);
}

/// Passes on the path in a variable, if there is one. A word such as `off` is no path.
pub(crate) fn with_path(name: &str, found: &mut dyn FnMut(&[u8])) {
    with_value(name, &mut |path| {
        if tidied(path).is_none_or(|text| !text.is_empty() && switch(text).is_none()) {
            found(path);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{Amount, MIB};

    fn with(name: &str, value: &str) -> Option<Settings> {
        let mut settings = Settings::GLOBAL_HEAP;
        settings.pool.limit = Some(Amount::Bytes(MIB));
        settings.node_limits.add(2, 2, Some(Amount::Bytes(2 * MIB)));
        let name = format!("{PREFIX}{name}");
        settings.apply(name.as_bytes(), value.as_bytes()).ok().map(|()| settings)
    }

    #[test]
    fn limits_read_as_people_type_them() {
        for (typed, expected) in [
            ("4G", [Some(4 * GIB); 3]),
            (" \"50 %\"\r", [Some(5 * GIB); 3]),
            ("0=4G,1=2G", [Some(4 * GIB), Some(2 * GIB), Some(2 * MIB)]),
            ("1 = 2 gb, 4GiB,", [Some(4 * GIB), Some(2 * GIB), Some(4 * GIB)]),
            ("0-1:10%;2=none", [Some(GIB), Some(GIB), None]),
            ("1=0", [Some(MIB), Some(0), Some(2 * MIB)]),
            ("None", [None; 3]),
        ] {
            let settings = with("LIMIT", typed).unwrap();
            let limit = |node| settings.of_node(NodeId::new(node)).limit.map(|it| it.of(10 * GIB));
            assert_eq!([0, 1, 2].map(limit), expected, "{typed}");
        }
    }

    #[test]
    fn doubtful_limits_are_refused() {
        let too_many = (0..33).map(|node| format!("{node}=1G,")).collect::<String>();
        for typed in ["0", "0%", "80", "1,5G", "120%", "0=", "=1G", "1024=1G", "2-1=1G", &too_many]
        {
            assert!(with("LIMIT", typed).is_none(), "{typed}");
        }
    }

    #[test]
    fn sample_intervals_read_as_people_type_them() {
        for (typed, expected) in [
            ("On", Some(512 * KIB)),
            ("1", Some(512 * KIB)),
            ("1B", Some(1)),
            ("64 kb", Some(64 * KIB)),
            ("1.5MiB", Some(1536 * KIB)),
            ("524288", Some(512 * KIB)),
            ("off", Some(0)),
            ("2T", None),
            ("0K", None),
            ("heap.pb.gz", None),
        ] {
            assert_eq!(sample_interval(typed), expected, "{typed}");
            assert_eq!(with("PROFILE", typed).is_some(), expected.is_some(), "{typed}");
        }
    }

    #[test]
    fn when_full_reads_as_people_type_it() {
        let wait = |millis| Some(WhenFull::Wait(Duration::from_millis(millis)));
        for (typed, expected) in [
            ("Spill", Some(WhenFull::Spill)),
            ("fail", Some(WhenFull::Fail)),
            ("wait", wait(1000)),
            ("wait:500ms", wait(500)),
            ("WAIT: 1.5 s", wait(1500)),
            ("wait=2min", wait(120_000)),
            ("wait:forever", Some(WhenFull::Wait(Duration::MAX))),
            ("wait:500", None),
            ("wait:-1s", None),
            ("fail:1s", None),
            ("block", None),
        ] {
            assert_eq!(with("WHEN_FULL", typed).map(|it| it.pool.when_full), expected, "{typed}");
        }
    }
}
