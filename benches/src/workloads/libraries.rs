//! Real Rust libraries on the global allocator. An operation is one pass over the input.

use std::hint::black_box;

use serde_json::{Value, json};

use super::time_per;

fn passes(count: usize, mut pass: impl FnMut()) -> f64 {
    time_per(count, || (0..count).for_each(|_| pass()))
}

pub(super) fn json() -> f64 {
    let order = |id: usize| {
        let line = |item: usize| json!({ "sku": format!("item-{}", id * item), "count": item });
        let lines: Vec<Value> = (0..id % 7).map(line).collect();
        json!({ "id": id, "note": "x".repeat(id % 90), "lines": lines, "tags": ["a", "bc"] })
    };
    let text = (0..20_000).map(order).collect::<Value>().to_string();
    passes(5, || {
        let document: Value = serde_json::from_str(&text).expect("the text was printed as JSON");
        black_box(document.clone().to_string());
    })
}

pub(super) fn syn() -> f64 {
    let function = |index| {
        format!(
            "pub fn step_{index}<T: Clone>(items: &[T], limit: Option<usize>) -> Vec<(usize, T)> {{
                let mut kept = Vec::new();
                for (at, item) in items.iter().enumerate().filter(|(at, _)| at % {index} != 1) {{
                    match limit {{ Some(most) if at > most => break, _ => kept.push((at, item.clone())) }}
                }}
                kept
            }}"
        )
    };
    let source: String = (0..1500).map(function).collect();
    passes(5, || _ = black_box(syn::parse_file(&source).expect("the source is Rust").clone()))
}

pub(super) fn regex() -> f64 {
    let pattern = |index: usize| {
        format!(
            r"(?P<user>[\w.+-]{{1,{index}}})@(\p{{Greek}}+|[a-z]\d*|host{index})\.(com|org|net)\s*$"
        )
    };
    let patterns: Vec<String> = (1..2000).map(pattern).collect();
    passes(10, || {
        let parse = |pattern: &String| regex_syntax::parse(pattern).expect("the pattern is valid");
        black_box(patterns.iter().map(parse).collect::<Vec<_>>());
    })
}
