//! TPC-H's tables and some of its queries, from the `tpchgen` crates.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatchReader;
use datafusion::datasource::MemTable;
use tpchgen::generators as rows;
use tpchgen::q_and_a::queries as sql;
use tpchgen_arrow as arrow;

use crate::Outcome;

pub type Tables = Vec<(&'static str, Arc<MemTable>)>;

fn table(batches: impl RecordBatchReader) -> Outcome<Arc<MemTable>> {
    let schema = batches.schema();
    Ok(Arc::new(MemTable::try_new(schema, vec![batches.collect::<Result<_, _>>()?])?))
}

pub fn tables(scale: f64) -> Outcome<Tables> {
    Ok(vec![
        ("region", table(arrow::RegionArrow::new(rows::RegionGenerator::new(scale, 1, 1)))?),
        ("nation", table(arrow::NationArrow::new(rows::NationGenerator::new(scale, 1, 1)))?),
        ("supplier", table(arrow::SupplierArrow::new(rows::SupplierGenerator::new(scale, 1, 1)))?),
        ("customer", table(arrow::CustomerArrow::new(rows::CustomerGenerator::new(scale, 1, 1)))?),
        ("orders", table(arrow::OrderArrow::new(rows::OrderGenerator::new(scale, 1, 1)))?),
        ("lineitem", table(arrow::LineItemArrow::new(rows::LineItemGenerator::new(scale, 1, 1)))?),
    ])
}

/// Each query's name and text.
pub fn queries() -> impl Iterator<Item = (String, String)> {
    let templates: [(_, _, &[_]); 6] = [
        (1, sql::Q1, &["90"]),
        (3, sql::Q3, &["BUILDING", "1995-03-15"]),
        (5, sql::Q5, &["ASIA", "1994-01-01"]),
        (6, sql::Q6, &["1994-01-01", "0.06", "24"]),
        (12, sql::Q12, &["MAIL", "SHIP", "1994-01-01"]),
        (18, sql::Q18, &["300"]),
    ];
    templates.into_iter().map(|(number, template, parameters)| {
        // DataFusion does not take an interval's precision.
        let template = template.replace("day (3)", "day");
        let fill = |text: String, (index, value): (usize, &&str)| {
            text.replace(&format!(":{}", index + 1), value)
        };
        (format!("Q{number}"), parameters.iter().enumerate().fold(template, fill))
    })
}
