//! The results as Markdown.

use numapool_benches::workloads::Group;

use crate::contender::{GLOBAL, PRELOAD, REGISTRY, Suite};
use crate::jobs::{Cell, Job, Row};
use crate::sample::{Summary, geometric_mean};

pub fn table(title: &str, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: &[String]| format!("| {} |\n", cells.join(" | "));
    let header: Vec<String> = header.iter().map(|&cell| cell.to_owned()).collect();
    let rule = line(&vec!["---".to_owned(); header.len()]);
    let body: String = rows.into_iter().map(|row| line(&row)).collect();
    format!("### {title}\n\n{}{rule}{body}\n", line(&header))
}

/// Three significant digits, and the spread.
pub fn time(nanos: Summary) -> String {
    let (value, unit) = match nanos.median {
        value @ 1e6.. => (value / 1e6, "ms"),
        value @ 1e3.. => (value / 1e3, "µs"),
        value => (value, "ns"),
    };
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit} ±{:.0}%", 100.0 * nanos.spread)
}

/// The first cell is numapool's and the second mimalloc's.
pub fn time_ratio(cells: &[Cell], peer: usize) -> f64 {
    cells[0].nanos.median / cells[peer].nanos.median
}

fn to_fastest_peer(cells: &[Cell]) -> f64 {
    (1..cells.len()).map(|peer| time_ratio(cells, peer)).fold(0.0, f64::max)
}

fn memory_ratio(cells: &[Cell]) -> f64 {
    cells[0].peak_mib / cells[1].peak_mib
}

fn suite_tables(suite: &Suite, rows: &[(Job, Vec<Cell>)]) -> String {
    let names = suite.members.iter().map(|member| member.name());
    let header: Vec<_> =
        ["Workload"].into_iter().chain(names).chain(["÷ mimalloc", "÷ fastest peer"]).collect();
    let lines = rows.iter().map(|(job, cells)| {
        let figures =
            cells.iter().map(|cell| format!("{}, {:.0} MiB", time(cell.nanos), cell.peak_mib));
        let ratios =
            [time_ratio(cells, 1), to_fastest_peer(cells)].map(|ratio| format!("{ratio:.2}"));
        [job.name.to_owned()].into_iter().chain(figures).chain(ratios).collect()
    });
    let figures = table(&format!("{}: time and peak resident memory", suite.title), &header, lines);

    let mean = |group: Option<Group>, ratio: &dyn Fn(&[Cell]) -> f64| {
        let chosen = rows.iter().filter(|(job, _)| group.is_none_or(|group| job.group == group));
        geometric_mean(chosen.map(|(_, cells)| ratio(cells)))
            .map_or("".into(), |mean| format!("{mean:.2}"))
    };
    let against = |peer: usize| {
        let groups = [Some(Group::Small), Some(Group::Large), Some(Group::Program), None];
        let times = groups.map(|group| mean(group, &|cells| time_ratio(cells, peer)));
        let memory = mean(None, &|cells| cells[0].peak_mib / cells[peer].peak_mib);
        [suite.members[peer].name().to_owned()].into_iter().chain(times).chain([memory]).collect()
    };
    let header = ["numapool ÷", "Small blocks", "Larger blocks", "Programs", "All", "Memory"];
    let means = table(
        &format!("{}: geometric means", suite.title),
        &header,
        (1..suite.members.len()).map(against),
    );
    let worst = |ratio: fn(&[Cell]) -> f64| {
        let ratios = rows.iter().map(|(job, cells)| (ratio(cells), job.name));
        let (ratio, name) = ratios.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        format!("{ratio:.2} (`{name}`)")
    };
    let (slowest, largest) = (worst(to_fastest_peer), worst(memory_ratio));
    format!(
        "{figures}{means}Worst time ÷ fastest peer: {slowest}. Worst memory ÷ mimalloc: {largest}.\n\n"
    )
}

pub fn tables(rows: &[Row]) -> String {
    let legend =
        rows.iter().map(|row| vec![row.job.name.to_owned(), row.job.description.to_owned()]);
    let mut text = table("Workloads", &["Name", "What it does"], legend);
    for suite in [GLOBAL, PRELOAD, REGISTRY] {
        let own: Vec<_> =
            rows.iter().filter_map(|row| Some((row.job, row.cells(&suite)?))).collect();
        if !own.is_empty() {
            text += &suite_tables(&suite, &own);
        }
    }
    text
}
