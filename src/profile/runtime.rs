//! Tells the frames of a language's runtime from the program's own. The command line includes this
//! file too.

use super::model::{Binary, Frame};

const LIBRARIES: [&str; 9] = [
    "libc.so",
    "libc-2.",
    "libpthread",
    "ld-linux",
    "libstdc++.so",
    "libc++.so",
    "libc++abi.so",
    "libgcc_s.so",
    "libstd-",
];

/// An inlined function may have only a bare name, such as `push`, so its file has to tell.
const SOURCE_DIRECTORIES: [&str; 6] = [
    "/rustc/",
    "/rust/deps/",
    "/rustlib/src/rust/library/",
    "/hashbrown-",
    "/allocator-api2-",
    "/include/c++/",
];

const CRATES: [&str; 6] = ["alloc", "core", "std", "hashbrown", "allocator_api2", "__rustc"];

/// In the Itanium mangling: `std` and its abbreviations, libstdc++'s extensions, `new` and `new[]`.
const CPP_SCOPES: [&str; 10] = ["St", "Sa", "Sb", "Ss", "Si", "So", "Sd", "9__gnu_cxx", "nw", "na"];

/// Without leading underscores: libc's where it is linked statically, and CPython's allocator.
const C_FUNCTIONS: &str = "strdup strndup wcsdup asprintf vasprintf getline getdelim \
    PyMem_Malloc PyMem_Calloc PyMem_Realloc PyMem_RawMalloc PyMem_RawCalloc PyMem_RawRealloc \
    PyObject_Malloc PyObject_Calloc PyObject_Realloc";

pub(super) fn is_runtime(frame: &Frame, binary: Option<&Binary>) -> bool {
    binary.is_some_and(|binary| LIBRARIES.iter().any(|it| binary.file_name().starts_with(it)))
        || SOURCE_DIRECTORIES.iter().any(|it| frame.file.contains(it))
        || is_runtime_name(frame)
}

fn is_runtime_name(Frame { name, symbol, .. }: &Frame) -> bool {
    // A C++ program may well have a namespace called `core`. Rust's older mangling ends in a hash.
    if symbol.starts_with("_R") || (symbol.starts_with("_ZN") && symbol.contains("17h")) {
        crates_of(name).all(|it| CRATES.contains(&it))
    } else if let Some(mangled) = symbol.strip_prefix("_Z") {
        let scope = mangled.trim_start_matches(['Z', 'N', 'K', 'V', 'R', 'O']);
        CPP_SCOPES.iter().any(|it| scope.starts_with(it))
    } else {
        C_FUNCTIONS.split(' ').any(|it| it == name.trim_start_matches('_'))
    }
}

/// The crates that may define a Rust function: for `<Type as Trait>::method` those of both, and
/// none for a primitive or generic type.
pub(super) fn crates_of(name: &str) -> impl Iterator<Item = &str> {
    let (own_depth, mut depth) = (i32::from(name.starts_with('<')), 0);
    let mut paths = Vec::new();
    for word in name.split_inclusive(['<', '>', ' ', '&', '[', '(']) {
        paths.extend((depth == own_depth).then_some(word));
        depth += i32::from(word.ends_with('<'));
        depth -= i32::from(word.ends_with('>') && !word.ends_with("->"));
        if depth == 0 || own_depth == 0 {
            break;
        }
    }
    paths.into_iter().filter_map(|path| Some(path.split_once("::")?.0)).filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_runtime_function(symbol: &str, name: &str) -> bool {
        is_runtime(&Frame { name: name.into(), symbol: symbol.into(), ..Frame::default() }, None)
    }

    #[test]
    fn a_rust_function_is_the_programs_if_its_type_or_its_trait_is() {
        for (name, expected) in [
            ("alloc::raw_vec::RawVec<app::Row>::grow_one", true),
            ("<alloc::vec::Vec<app::Row> as core::clone::Clone>::clone", true),
            ("<T as alloc::string::ToString>::to_string", true),
            ("<[u8]>::to_vec", true),
            ("<alloc::boxed::Box<fn() -> app::Row> as core::clone::Clone>::clone", true),
            ("<app::Table<alloc::string::String> as core::clone::Clone>::clone", false),
            ("<alloc::vec::Vec<u8> as app::Load>::load", false),
            ("<&mut app::Table as core::fmt::Write>::write_str", false),
            ("stdx::load::<alloc::string::String>", false),
        ] {
            assert_eq!(is_runtime_function("_R", name), expected, "{name}");
        }
    }

    #[test]
    fn a_cpp_function_goes_by_its_scope_and_not_by_its_return_type() {
        assert!(is_runtime_function("_ZNKSt6vectorIiSaIiEE4sizeEv", "std::vector<int>::size()"));
        assert!(!is_runtime_function("_Z4loadIiESt6vectorIT_Ev", "std::vector<int> load<int>()"));
    }
}
