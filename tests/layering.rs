//! Holds the direction of imports between layers, and the lists of modules that may use `unsafe` or
//! a lock that the `fork` handlers do not know.
//!
//! The source is read as rustfmt leaves it. Modules that only tests compile are exempt.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Each may import only from those before it. The command line is a crate of its own, below all.
const LAYERS: &str = "types os config topology stats budget sub_allocator pool trace stack workers \
    registry wrappers buffers adapters observe profile traffic";

const MAY_USE_UNSAFE: &str = "
    adapters::allocator_api
    adapters::c_library::boundary
    adapters::c_library::exports
    adapters::c_library::free
    adapters::c_library::malloc
    adapters::c_library::operators
    adapters::c_library::own_heap
    adapters::c_library::summary
    adapters::numa_alloc
    buffers::elements
    buffers::staging::ring
    buffers::typed
    cli::run::supervise
    os::c_runtime
    os::cpu
    os::glibc
    os::glibc::old
    os::kernel
    os::linux
    os::lock
    os::memory
    os::metadata
    os::peek
    os::sys
    pool::bins
    pool::block
    pool::cache_list
    pool::charged
    pool::fork
    pool::marks
    pool::page_heap
    pool::pagemap
    pool::thread_cache
    pool::thread_slot
    registry::node_pool
    stats::segment
    sub_allocator::memory_file
    trace::samples::layout
    trace::samples::objects
    traffic::kernels::neon
    traffic::kernels::x86
    types::allocator
    wrappers::buffer_pool
    wrappers::retry
    wrappers::scope
";

/// Their locks last for one call, are written only before the first fork handler exists, or belong
/// to an io_uring, which a child cannot use. `os::lock` builds its own on them.
const MAY_USE_OTHER_LOCKS: &str = "buffers::staging::fixed_buffers os::at_fork os::lock workers";

#[derive(Debug)]
struct Module {
    /// From the crate's root.
    path: Vec<String>,
    /// Without comments.
    code: String,
}

/// A `mod name;` line, and the attributes above it.
struct Declaration<'a> {
    name: &'a str,
    attributes: Vec<&'a str>,
}

impl Module {
    fn new(path: Vec<String>, source: &str) -> Self {
        let lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
        let mut is_in_tests = false;
        let mut code = String::new();
        for line in lines {
            let attributes = code.trim_end_matches("#[allow(unsafe_code)]\n");
            is_in_tests |= attributes.ends_with("#[cfg(test)]\n") && line.ends_with('{');
            if !is_in_tests {
                code.extend([line, "\n"]);
            }
            is_in_tests &= line != "}";
        }
        Self { path, code }
    }

    fn declarations(&self) -> Vec<Declaration<'_>> {
        let (mut declarations, mut attributes) = (Vec::new(), Vec::new());
        for line in self.code.lines() {
            if line.starts_with("#[") {
                attributes.push(line);
                continue;
            }
            let attributes = std::mem::take(&mut attributes);
            if let [.., "mod", name] = line.split(' ').collect::<Vec<_>>()[..]
                && let Some(name) = name.strip_suffix(';')
            {
                declarations.push(Declaration { name, attributes });
            }
        }
        declarations
    }

    /// The names that it reaches through the crate's root; empty for a group or a glob.
    fn imports(&self) -> BTreeSet<&str> {
        let to_root = "super::".repeat(self.path.len());
        let rests = self.code.split("crate::").skip(1).chain(self.code.split(&to_root).skip(1));
        rests.filter_map(|rest| rest.split(|c| !is_in_word(c)).next()).collect()
    }

    fn forbidden_imports(&self) -> Vec<&str> {
        let rank = |name: &str| LAYERS.split_whitespace().position(|layer| layer == name);
        let own = rank(&self.path[0]).unwrap_or_else(|| panic!("{} is no layer", self.path[0]));
        self.imports().into_iter().filter(|name| rank(name).is_none_or(|it| it > own)).collect()
    }

    fn uses_unsafe(&self) -> bool {
        self.code.split(|c| !is_in_word(c)).any(|word| word == "unsafe")
    }
}

impl Declaration<'_> {
    fn chosen_path(&self) -> Option<&str> {
        self.attributes
            .iter()
            .find_map(|line| line.strip_prefix("#[path = \"")?.strip_suffix("\"]"))
    }

    fn is_for_tests(&self) -> bool {
        let conditions = ["#[cfg(test)]", "#[cfg(any(test, fuzzing", "#[cfg(all(test,"];
        self.attributes.iter().any(|line| conditions.iter().any(|it| line.starts_with(it)))
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The module in `file`, and then all below it.
fn read_tree(file: &Path, directory: &Path, path: Vec<String>) -> Vec<Module> {
    let source = fs::read_to_string(file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    let module = Module::new(path, &source);
    let mut tree = Vec::new();
    for child in module.declarations().iter().filter(|child| !child.is_for_tests()) {
        let directory = directory.join(child.name);
        let chosen = child.chosen_path().map(|chosen| file.with_file_name(chosen));
        let file = chosen.or(Some(directory.with_extension("rs")).filter(|file| file.exists()));
        let path = [&module.path[..], &[child.name.to_owned()]].concat();
        tree.extend(read_tree(&file.unwrap_or(directory.join("mod.rs")), &directory, path));
    }
    tree.insert(0, module);
    tree
}

fn read_crate(root: &str, path: Vec<String>) -> Vec<Module> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(root);
    read_tree(&root, root.parent().unwrap(), path)
}

#[test]
fn a_layer_imports_only_from_those_before_it() {
    let library = read_crate("src/lib.rs", Vec::new());
    assert!(library.iter().any(|module| module.path == ["pool", "bins"]), "the walk missed files");
    let faults: Vec<_> = library[1..]
        .iter()
        .map(|module| (module.path.join("::"), module.forbidden_imports()))
        .filter(|(_, imports)| !imports.is_empty())
        .collect();
    assert!(faults.is_empty(), "import from earlier layers only, and by layer: {faults:?}");
}

#[test]
fn unsafe_code_is_in_the_listed_modules_and_no_others() {
    let modules =
        [read_crate("src/lib.rs", Vec::new()), read_crate("src/cli/main.rs", vec!["cli".into()])];
    let users = modules.iter().flatten().filter(|module| module.uses_unsafe());
    let found: BTreeSet<_> = users.map(|module| module.path.join("::")).collect();
    let listed: BTreeSet<_> = MAY_USE_UNSAFE.split_whitespace().map(str::to_owned).collect();
    let (unlisted, stale) = (&found - &listed, &listed - &found);
    assert!(unlisted.is_empty(), "these use `unsafe` and are not listed: {unlisted:?}");
    assert!(stale.is_empty(), "these no longer use `unsafe`; take them off the list: {stale:?}");
}

#[test]
fn there_is_one_family_of_locks() {
    let has_other_lock = |module: &&Module| {
        let mut words = module.code.split(|c| !is_in_word(c));
        let mut imports =
            module.code.split("std::sync::").skip(1).flat_map(|it| it.split(';').next());
        words.any(|it| ["parking_lot", "OnceLock", "LazyLock", "RwLock", "Condvar"].contains(&it))
            || imports
                .any(|it| it.split(|c| !is_in_word(c)).any(|it| ["Mutex", "Once"].contains(&it)))
    };
    let library = read_crate("src/lib.rs", Vec::new());
    // The cross-node benchmark is no way to allocate.
    let users = library.iter().filter(has_other_lock).filter(|module| module.path[0] != "traffic");
    let found: BTreeSet<_> = users.map(|module| module.path.join("::")).collect();
    let listed = MAY_USE_OTHER_LOCKS.split_whitespace().map(str::to_owned).collect();
    assert_eq!(found, listed, "use the locks of `os::lock`, which a fork cannot leave held");
}

#[test]
fn the_check_sees_each_way_to_reach_a_later_layer() {
    for (source, forbidden) in [
        ("use crate::os::Lock;\nuse super::Pool;", &[][..]),
        ("/// See [`crate::registry`].", &[]),
        ("#[cfg(test)]\nmod tests {\n    use crate::registry;\n}", &[]),
        ("#[cfg(test)]\nmod tests {\n}\nuse crate::registry;", &["registry"]),
        ("fn f() { crate::stack::explain() }", &["stack"]),
        ("use super::super::workers;", &["workers"]),
        ("use crate::NodePool;", &["NodePool"]),
        ("use crate::{os, layers};", &[""]),
    ] {
        let module = Module::new(vec!["pool".into(), "heap".into()], source);
        assert_eq!(module.forbidden_imports(), forbidden, "{source}");
    }
}
