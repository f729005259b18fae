//! Measures how fast each node's CPUs reach each node's memory. Run it with `--release`.

use numapool::Error;
use numapool::traffic::{Bench, Metric};

fn main() -> Result<(), Error> {
    let report = Bench::new().quick(true).run()?;

    for cell in report.cells() {
        let median = |metric| cell.figure(metric).map_or(f64::NAN, |figure| figure.median());
        println!(
            "node {}'s CPUs to node {}'s memory: {:.0} ns, {:.1} GB/s",
            cell.cpu_node(),
            cell.memory_node(),
            median(Metric::Latency),
            median(Metric::Read),
        );
    }
    for note in report.notes() {
        println!("note: {note}");
    }
    Ok(())
}
