//! Reads the lines of `/proc/PID/numa_maps`. The command line includes this file too, so it uses
//! only `std`.

/// What a mapping is, as far as the kernel says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Anonymous,
    /// The `brk` area.
    Heap,
    /// The main thread's.
    Stack,
    Hugetlb,
    Shared,
    File,
}

/// One mapping's line. The kernel escapes spaces and `=` in a path, so no name can pass for a field.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a>(pub(crate) &'a str);

impl<'a> Line<'a> {
    pub(crate) fn words(self) -> impl Iterator<Item = &'a str> {
        self.0.split(' ')
    }

    /// What follows `name`, which ends in `=`.
    pub(crate) fn field(self, name: &str) -> Option<&'a str> {
        self.words().find_map(|word| word.strip_prefix(name))
    }

    pub(crate) fn kind(self) -> Kind {
        let has = |flag| self.words().any(|word| word == flag);
        let is_shared = |path: &str| {
            ["/dev/shm/", "/memfd:", "/SYSV", "/dev/zero"].iter().any(|it| path.starts_with(it))
        };
        match self.field("file=") {
            _ if has("huge") => Kind::Hugetlb,
            Some(path) if is_shared(path) => Kind::Shared,
            Some(_) => Kind::File,
            None if has("heap") => Kind::Heap,
            None if has("stack") => Kind::Stack,
            None => Kind::Anonymous,
        }
    }

    /// The bytes in a count of this mapping's pages.
    pub(crate) fn bytes(self, pages: &str) -> Option<usize> {
        let page_kib = self.field("kernelpagesize_kB=").and_then(|it| it.parse().ok());
        Some(pages.parse::<usize>().ok()? * page_kib.unwrap_or(4) * 1024)
    }

    /// Each node's id, and the bytes that are resident there.
    pub(crate) fn nodes(self) -> impl Iterator<Item = (u32, usize)> {
        let counts = self.words().filter_map(|word| word.strip_prefix('N')?.split_once('='));
        counts.filter_map(move |(node, pages)| Some((node.parse().ok()?, self.bytes(pages)?)))
    }
}
