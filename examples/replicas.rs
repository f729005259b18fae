//! Serves a model's weights from one copy per node. Each node's worker answers queries from
//! the copy beside it.
//!
//! `cargo run --example replicas [FILE]`, where FILE holds rows of 256 raw `f32` values.

use std::process::ExitCode;

use numapool::{BigBufferBuilder, ByteSize, Error, Placement, ProcessState, workers};

const COLUMNS: usize = 256;
/// Without a file, each of these finds the row of the same number.
const QUERIES: [usize; 4] = [7, 500, 4096, 8000];

type Row = [f32; COLUMNS];

fn invented_row(seed: usize) -> Row {
    std::array::from_fn(|column| ((seed * COLUMNS + column) as f32).sqrt().sin())
}

fn closest_row(weights: &[Row], query: &Row) -> Option<usize> {
    let distance = |row: &Row| row.iter().zip(query).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
    let distances = weights.iter().map(distance).enumerate();
    distances.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
}

fn serve() -> Result<(), Error> {
    let state = ProcessState::new()?;
    let builder = BigBufferBuilder::new(&state).threads(4);
    let weights = match std::env::args_os().nth(1) {
        Some(path) => builder.replicated_file::<Row>(path)?,
        None => builder.replicated(&(0..8192).map(invented_row).collect::<Vec<_>>())?,
    };
    println!("{} rows on nodes {}: {}", weights.local().len(), weights.nodes(), weights.backing());

    let served = workers::on_every_node(|_| {
        let answers =
            QUERIES.iter().filter_map(|&it| closest_row(weights.local(), &invented_row(it)));
        (answers.collect::<Vec<_>>(), weights.local_node(), Placement::of(weights.local()))
    })?;
    for (worker, (answers, copy, placement)) in served {
        let verdict = match placement {
            Ok(placement) => format!("{:.0}% of its pages are there", placement.percent_on(copy)),
            Err(error) => error.to_string(),
        };
        println!("node {worker} read node {copy}'s copy ({verdict}) and answered {answers:?}");
    }
    for stats in state.stats() {
        println!("node {} peaked at {}", stats.node(), ByteSize::new(stats.peak_bytes()));
    }
    Ok(())
}

fn main() -> ExitCode {
    serve()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
