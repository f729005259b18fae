//! Every row of the table in docs/failures.md names tests, and they exist.

use std::fs;
use std::path::Path;

fn source_under(directory: &Path) -> String {
    let read = |path: &Path| match path.extension() {
        _ if path.is_dir() => source_under(path),
        Some(extension) if extension == "rs" => fs::read_to_string(path).unwrap(),
        _ => String::new(),
    };
    fs::read_dir(directory).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn every_failure_is_backed_by_a_test() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let own = source_under(&root.join("src")) + &source_under(&root.join("tests"));
    let guests = source_under(&root.join("numa-tests/tests"));
    let page = fs::read_to_string(root.join("docs/failures.md")).unwrap();
    let table = page.lines().skip_while(|&line| line != "| When | Then | Tests |").skip(2);
    let rows: Vec<_> = table.take_while(|line| line.starts_with('|')).collect();
    assert!(!rows.is_empty(), "the table is gone");
    for cell in rows.iter().flat_map(|row| row.rsplit('|').nth(1).unwrap().split(',')) {
        let source = if cell.contains('†') { &guests } else { &own };
        let name = cell.trim_matches([' ', '`', '†']);
        assert!(!name.is_empty() && source.contains(&format!("fn {name}(")), "no test {cell}");
    }
}
