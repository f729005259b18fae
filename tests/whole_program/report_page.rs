//! The page of `numapool report --html`, in headless Chromium.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::support::{NUMAPOOL, ROOT, bounded, installed, succeed};

/// Uses the page as a person would, and leaves what it saw in place of the page.
const PROBE: &str = r#"<script>
const section = (title) =>
  [...document.querySelectorAll("section")].find((it) => it.textContent.startsWith(title));
const sortedBy = (title, column) => {
  section(title).querySelectorAll("th button")[column].click();
  return [...section(title).querySelectorAll("tbody tr")].map((it) => it.cells[column].textContent);
};
const seen = {
  downward: sortedBy("Live at", 1),
  upward: sortedBy("Live at", 1),
  names: sortedBy("Live at", 4).sort(),
  images: document.images.length,
  loaded: performance.getEntriesByType("resource").length,
  heights: [...document.querySelectorAll("path.live")].map((it) => it.getBBox().height),
};
document.body.textContent = "SEEN" + JSON.stringify(seen).replaceAll("<", "[").replaceAll(">", "]") + "SEEN";
</script>"#;

#[test]
fn the_page_draws_each_node_sorts_by_value_and_keeps_names_as_text() {
    let Some(chromium) = installed("chromium") else { return };
    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("page.html");
    let log = format!("{ROOT}/tests/cli/samples/log-1.jsonl");
    succeed(bounded(NUMAPOOL).args(["report", &log, "--html"]).arg(&page));
    fs::write(&page, fs::read_to_string(&page).unwrap() + PROBE).unwrap();

    let mut browser = bounded(chromium);
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    browser.args(["--disable-background-networking", "--disable-component-update", "--dump-dom"]);
    browser.arg("--host-resolver-rules=MAP * ~NOTFOUND");
    // Chromium refuses to start as root with its sandbox.
    browser.args((fs::metadata(&page).unwrap().uid() == 0).then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}", directory.path().join("profile").display()));
    let dom = succeed(browser.arg(&page));

    let seen: Value = serde_json::from_str(dom.split("SEEN").nth(1).expect(&dom)).expect(&dom);
    let markup = r#"[/script][img src=x onerror="document.title='run'"]é"#;
    let expected = json!({
        "downward": ["16 MiB", "64 KiB", "48 KiB", "8 KiB"],
        "upward": ["8 KiB", "48 KiB", "64 KiB", "16 MiB"],
        "names": ["(unnamed)", markup, "matmul", "weights"],
        "images": 0,
        "loaded": 0,
        "heights": [100, 100, 100],
    });
    assert_eq!(seen, expected);
}
