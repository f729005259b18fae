//! Turns rustdoc's JSON into a listing of the promises that numapool's API makes, one to a line.
//! Moving private code changes no line, and a compatible addition only adds lines.

use std::collections::BTreeSet;
use std::error::Error;
use std::{env, fs};

use regex_lite::Regex;
use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("usage: api-listing RUSTDOC_JSON")?;
    let mut lines = signatures(
        &public_api::Builder::from_rustdoc_json(&path).omit_blanket_impls(true).build()?,
    )?;
    let document: Value = serde_json::from_slice(&fs::read(&path)?)?;
    let index = &document["index"];
    let items = index.as_object().ok_or("the JSON has no index")?.values();
    lines.extend(items.filter(|it| it["crate_id"] == 0).filter_map(|it| closed_list(it, index)));
    lines.iter().for_each(|line| println!("{line}"));
    Ok(())
}

fn signatures(api: &public_api::PublicApi) -> Result<BTreeSet<String>, regex_lite::Error> {
    // Neither `Drop` nor the lack of a trait is a promise, and stable Rust cannot name the others.
    let unpromised = Regex::new(
        r"^impl.* !|::Drop for|::drop\(&mut self\)|marker::(Freeze|UnsafeUnpin|StructuralPartialEq) ",
    )?;
    // Other crates' private modules move too, such as those of `core`.
    let modules = Regex::new(r"\b([a-z]\w*)::(?:[a-z_]\w*::)+([A-Z])")?;
    let private_fields = Regex::new(r"^(.*pub struct .*)\(_(, _)*\)")?;
    let mut lines = BTreeSet::new();
    for item in api.items().map(ToString::to_string).filter(|it| !unpromised.is_match(it)) {
        let item = private_fields.replace(&item, "$1");
        let line = modules.replace_all(&item, |path: &regex_lite::Captures| match &path[1] {
            "numapool" => path[0].to_owned(),
            "core" | "alloc" | "std" => path[2].to_owned(),
            other => format!("{other}::{}", &path[2]),
        });
        // So that a function may become `const`, and a type cease to be `non_exhaustive`.
        lines.insert(line.replace("pub const fn", "pub fn").replace("#[non_exhaustive] ", ""));
        lines.extend(line.contains("pub const fn").then(|| line.into_owned()));
    }
    Ok(lines)
}

/// A list that users' code must spell out in full, so that an addition to it breaks that code.
fn closed_list(item: &Value, index: &Value) -> Option<String> {
    let (inner, name) = (&item["inner"], item["name"].as_str()?);
    let fields =
        |kind: &Value| (kind["has_stripped_fields"] == false).then(|| kind["fields"].clone());
    let (what, ids) = match inner.as_object()?.keys().next()?.as_str() {
        _ if item["attrs"].as_array()?.iter().any(|it| it == "non_exhaustive") => return None,
        "trait" => ("trait requires", inner["trait"]["items"].clone()),
        "enum" => ("enum has just", inner["enum"]["variants"].clone()),
        "struct" => ("struct has just", fields(&inner["struct"]["kind"]["plain"])?),
        "variant" => ("variant has just", fields(&inner["variant"]["kind"]["struct"])?),
        _ => return None,
    };
    let has_default = |member: &Value| {
        ["function/has_body", "assoc_const/value", "assoc_type/type"]
            .iter()
            .filter_map(|path| member["inner"].pointer(&format!("/{path}")))
            .any(|it| !it.is_null() && it != false)
    };
    let members = ids.as_array()?.iter().map(|id| &index[id.to_string()]);
    let names: BTreeSet<_> =
        members.filter(|it| !has_default(it)).filter_map(|it| it["name"].as_str()).collect();
    Some(format!("{name}: {what} {}", Vec::from_iter(names).join(", ")))
}
