//! What accounts and the heap profiler cost, beside what others' cost.

use numapool_benches::workloads::Group;

use crate::contender::Contender::*;
use crate::contender::Field;
use crate::jobs::{Cell, Job};
use crate::report::{table, time};
use crate::sample::{geometric_mean, in_turns};
use crate::{Outcome, spawn};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Feature {
    Accounts,
    Profiler,
}

/// A column of ratios: its title, and the places in a row of the two cells that it compares.
type Ratio = (&'static str, fn(&Cell) -> f64, usize, usize);

fn nanos(cell: &Cell) -> f64 {
    cell.nanos.median
}

fn memory(cell: &Cell) -> f64 {
    cell.peak_mib
}

fn ratios(title: &str, rows: &[(Job, Vec<Cell>)], columns: &[Ratio]) -> String {
    let ratio = |cells: &[Cell], &(_, figure, above, below): &Ratio| {
        Some(figure(cells.get(above)?) / figure(cells.get(below)?))
    };
    let show = |ratio: Option<f64>| ratio.map_or(String::new(), |ratio| format!("{ratio:.2}"));
    let lines = rows.iter().map(|(job, cells)| {
        let figures = columns.iter().map(|column| show(ratio(cells, column)));
        [job.name.to_owned(), time(cells[0].nanos), time(cells[1].nanos)]
            .into_iter()
            .chain(figures)
            .collect()
    });
    let groups = [
        (Group::Small, "Small blocks"),
        (Group::Large, "Larger blocks"),
        (Group::Program, "Programs"),
    ];
    let means = groups.map(|(group, name)| {
        let own = || rows.iter().filter(|(job, _)| job.group == group);
        let mean =
            |column| show(geometric_mean(own().filter_map(|(_, cells)| ratio(cells, column))));
        [format!("**{name}**"), String::new(), String::new()]
            .into_iter()
            .chain(columns.iter().map(mean))
            .collect()
    });
    let header: Vec<_> =
        ["Workload", "Without", "With"].into_iter().chain(columns.iter().map(|it| it.0)).collect();
    table(title, &header, lines.chain(means))
}

fn account_lives(field: &Field, runs: usize) -> Outcome<String> {
    let figures =
        in_turns(&[Global], runs, |&it| spawn::figures(field.worker(it, &["account-lives"])))?
            .remove(0);
    let cases = [
        "A block of 64 B, allocated and freed",
        "An account, made, entered, left and dropped",
        "The same with a block inside",
    ];
    let rows = cases.iter().zip(&figures[1..]).map(|(case, nanos)| {
        vec![(*case).to_owned(), time(*nanos), format!("{:.1}", nanos.median / figures[1].median)]
    });
    let lives = table("Ten million in turn", &["Each", "Time", "In blocks"], rows);
    Ok(format!("{lives}Resident memory grew by {:.2} MiB.\n\n", figures[0].median))
}

pub fn tables<'a>(
    feature: Feature,
    field: &Field,
    runs: usize,
    jobs: impl Iterator<Item = &'a Job>,
) -> Outcome<String> {
    let measure = |job: &Job| {
        let contenders: &[_] = match feature {
            Feature::Accounts if job.is_external() => &[Preload, PreloadInAccount],
            // The crate copies the block at every `realloc`, so one run would take minutes.
            Feature::Accounts if job.name == "appending" => &[Global, GlobalInAccount],
            Feature::Accounts => &[Global, GlobalInAccount, Tracking],
            Feature::Profiler => &[Preload, PreloadSampled, Jemalloc, JemallocSampled],
        };
        Ok((*job, job.measure_each(field, runs, contenders)?))
    };
    let rows = jobs.map(measure).collect::<Outcome<Vec<_>>>()?;
    let own: [Ratio; 2] = [("Time ÷ without", nanos, 1, 0), ("Memory ÷ without", memory, 1, 0)];
    Ok(match feature {
        Feature::Accounts => {
            let peer: [Ratio; 2] = [
                ("Time ÷ tracking-allocator", nanos, 1, 2),
                ("Memory ÷ tracking-allocator", memory, 1, 2),
            ];
            ratios("Every allocation in an account", &rows, &[own, peer].concat())
                + &account_lives(field, runs)?
        }
        Feature::Profiler => {
            ratios("Sampling", &rows, &[own[0], own[1], ("jemalloc's time ÷ without", nanos, 3, 2)])
        }
    })
}
