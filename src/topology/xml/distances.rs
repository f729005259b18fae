//! Screens the matrix of distances between nodes.

use super::bitmap::Bitmap;
use super::element::Element;

const MEANS_LATENCY: u32 = 4;

/// Versions 2 and 3 keep matrices beside the machine, and not all are about nodes.
pub(super) fn screened(topology: Element<'_>, nodes: &Bitmap) -> Result<String, String> {
    let is_node_latency = |matrix: &Element<'_>| {
        matrix.get("type") == Some("NUMANode")
            && matrix.number::<u32>("kind").is_ok_and(|kind| kind & MEANS_LATENCY != 0)
    };
    let Some(matrix) = topology.children("distances2").find(is_node_latency) else {
        return Ok(String::new());
    };
    let (ids, values) = (numbers(matrix, "indexes")?, numbers(matrix, "u64values")?);
    let (count, distinct) = (ids.len(), Bitmap::from_iter(ids.iter().copied()));
    if distinct.len() != count || !distinct.is_subset(nodes) || values.len() != count * count {
        return Err(matrix.damage("the distances do not match the nodes"));
    }
    if count < 2 {
        return Ok(String::new());
    }
    let (ids, values) = (list("indexes", &ids), list("u64values", &values));
    Ok(format!(
        "<distances2 type=\"NUMANode\" nbobjs=\"{count}\" kind=\"5\" indexing=\"os\">\n\
         {ids}{values}</distances2>\n"
    ))
}

/// Version 1 keeps them inside the machine, as multiples of a base.
pub(super) fn screened_v1(machine: Element<'_>, nodes: &Bitmap) -> Result<String, String> {
    let count = nodes.len();
    let covers_nodes = |matrix: &Element<'_>| count > 1 && matrix.number("nbobjs") == Ok(count);
    let Some(matrix) = machine.children("distances").find(covers_nodes) else {
        return Ok(String::new());
    };
    let factor = |text: &str| text.parse::<f32>().ok().filter(|it| (0.001..1e4).contains(it));
    let base = matrix.read("latency_base", factor)?;
    let latency =
        |it: Element<'_>| Ok(format!("<latency value=\"{}\"/>\n", it.read("value", factor)?));
    let values = matrix.children("latency").map(latency).collect::<Result<Vec<_>, String>>()?;
    if values.len() != count * count {
        return Err(matrix.damage("the distances do not match the nodes"));
    }
    let values = values.concat();
    Ok(format!(
        "<distances nbobjs=\"{count}\" relative_depth=\"1\" latency_base=\"{base}\">\n\
         {values}</distances>\n"
    ))
}

fn numbers(matrix: Element<'_>, tag: &'static str) -> Result<Vec<u32>, String> {
    let words = matrix.children(tag).flat_map(|it| it.0.text().unwrap_or("").split_whitespace());
    let number =
        |word: &str| word.parse().map_err(|_| matrix.damage(&format!("{tag} is not numbers")));
    words.map(number).collect()
}

fn list(tag: &str, numbers: &[u32]) -> String {
    let text: String = numbers.iter().map(|number| format!("{number} ")).collect();
    format!("<{tag} length=\"{}\">{text}</{tag}>\n", text.len())
}
