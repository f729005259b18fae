//! Holds the direction of imports between layers, and the list of modules that may use `unsafe`.
//!
//! The source is read as rustfmt leaves it. Modules that only tests compile are exempt.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Each may import only from those before it. The command line is a crate of its own, below all.
const LAYERS: &str = "types os topology stats budget sub_allocator pool trace stack workers \
    registry wrappers buffers adapters observe traffic";

const MAY_USE_UNSAFE: &str = "
    adapters::allocator_api
    adapters::c_library::header
    adapters::c_library::malloc
    adapters::c_library::operators
    adapters::c_library::summary
    adapters::global::calls
    adapters::global::numa_alloc
    buffers::elements
    buffers::order
    buffers::staging::ring
    buffers::typed
    cli::run::supervise
    wrappers::buffer_pool
    trace::layer
    stack::pressure
    stack::retry
    wrappers::scope
    stack::tracking
    os::c_runtime
    os::glibc
    os::kernel
    os::linux
    os::lock
    os::prefetch
    os::static_ref
    os::sys
    pool::pagemap
    pool::bins
    pool::blocks
    pool::thread_cache
    pool::cache_list
    pool::fork
    pool::growth
    pool::layer
    pool::purge
    pool::thread
    pool::thread_slot
    pool::zeroing
    registry::annex
    registry::direct
    registry::direct::space
    registry::node_pool
    stats::segment
    sub_allocator::claim
    os::metadata
    sub_allocator::placement
    sub_allocator::regions
    traffic::kernels::neon
    traffic::kernels::x86
    types::allocator
";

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
            is_in_tests |= code.ends_with("#[cfg(test)]\n") && line.ends_with('{');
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
