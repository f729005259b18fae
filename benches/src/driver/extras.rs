//! Start-up, the release of memory, long calls, cold growth, and calls that name a node.

use numapool_benches::probes::memory_mib;

use crate::contender::Contender::{self, *};
use crate::contender::Field;
use crate::report::{table, time};
use crate::sample::{Summary, in_turns};
use crate::{Outcome, spawn};

fn label(contender: Contender) -> String {
    match contender {
        Registry => "numapool, registry".to_owned(),
        Global => "numapool, GlobalAlloc".to_owned(),
        Preload => "numapool, LD_PRELOAD".to_owned(),
        peer => peer.name().to_owned(),
    }
}

fn start_up(field: &Field, runs: usize) -> Outcome<String> {
    let entrants = [Preload, Mimalloc, Glibc];
    let results = in_turns(&entrants, 40 * runs, |&contender| {
        let mut cat = field.command(contender, "cat");
        cat.arg("/proc/self/status");
        let finished = spawn::run(cat)?;
        let peak = memory_mib(&finished.output, "VmHWM").ok_or("the kernel reports no VmHWM")?;
        Ok(vec![finished.time.as_nanos() as f64, peak])
    })?;
    let rows = entrants.iter().zip(results).map(|(&contender, figures)| {
        vec![label(contender), time(figures[0]), format!("{:.2} MiB", figures[1].median)]
    });
    Ok(table("A trivial program (`cat`)", &["Allocator", "Start to exit", "Peak resident"], rows))
}

fn release(field: &Field) -> Outcome<String> {
    let entrants = [Global, Preload, Registry, MimallocCrate, Glibc];
    let results =
        in_turns(&entrants, 1, |&contender| spawn::figures(field.worker(contender, &["release"])))?;
    let rows = entrants.iter().zip(results).map(|(&contender, figures)| {
        [label(contender)]
            .into_iter()
            .chain(figures.iter().map(|f| format!("{:.0}", f.median)))
            .collect()
    });
    let header =
        ["Allocator", "Peak", "2 s later", "After trim", "After trim, one 4 MiB block live"];
    Ok(table("Resident MiB once 1 GiB of mixed blocks is freed", &header, rows))
}

/// Each scene is a probe's arguments, and `columns` makes cells of its results.
fn scenes(
    field: &Field,
    runs: usize,
    title: &str,
    header: &[&str],
    scenes: &[&[&str]],
    columns: fn(&[Summary]) -> Vec<String>,
) -> Outcome<String> {
    let entrants = [(Preload, "off"), (Preload, "on"), (Mimalloc, ""), (Jemalloc, ""), (Glibc, "")];
    let name = |(contender, background)| {
        label(contender) + if background == "on" { ", background" } else { "" }
    };
    let mut rows = entrants.map(|entrant| vec![name(entrant)]);
    for scene in scenes {
        let results = in_turns(&entrants, runs, |&(contender, background)| {
            let mut worker = field.worker(contender, scene);
            worker.env("NUMAPOOL_BACKGROUND", background);
            spawn::figures(worker)
        })?;
        rows.iter_mut().zip(results).for_each(|(row, figures)| row.extend(columns(&figures[1..])));
    }
    Ok(table(title, header, rows))
}

pub fn latency(field: &Field, runs: usize) -> Outcome<String> {
    eprintln!("bench: latency");
    let calls = scenes(
        field,
        runs,
        "The 99.99th percentile and the worst of a free and an allocation",
        &["Allocator", "Steady", "Beside 5,000 idle threads", "After 4 GiB is freed"],
        &[
            &["latency", "0", "0", "2"],
            &["latency", "0", "5000", "2"],
            &["latency", "4096", "0", "3"],
        ],
        |figures| {
            vec![format!(
                "{:.2} µs, {:.2} ms, {:.0} MiB",
                figures[0].median / 1e3,
                figures[1].median / 1e6,
                figures[2].median
            )]
        },
    )?;
    let idle = scenes(
        field,
        1,
        "Resident MiB 4 s after a free",
        &["Allocator", "400 MiB, then 100 calls a second", "1 GiB, then asleep"],
        &[&["trickle", "400", "100"], &["trickle", "1024", "0"]],
        |figures| vec![format!("{:.0}", figures[0].median)],
    )?;
    Ok(calls + &idle)
}

fn timed(
    field: &Field,
    runs: usize,
    title: &str,
    entrants: &[(String, Contender, Vec<&str>)],
) -> Outcome<String> {
    let results = in_turns(entrants, runs, |(_, contender, arguments)| {
        spawn::figures(field.worker(*contender, arguments))
    })?;
    let rows = entrants.iter().zip(results).map(|((name, ..), figures)| {
        vec![name.clone(), time(figures[1]), format!("{:.0} MiB", figures[0].median)]
    });
    Ok(table(title, &["Allocator", "Time", "Peak resident"], rows))
}

pub fn tables(field: &Field, runs: usize) -> Outcome<String> {
    eprintln!("bench: extras");
    let growth = [Registry, Global, MimallocCrate, Tcmalloc].map(|c| (label(c), c, vec!["growth"]));
    let bound = [
        (label(Registry), Registry, vec!["node-bound"]),
        ("memkind".to_owned(), Registry, vec!["memkind", "node-bound"]),
        ("libnuma".to_owned(), Registry, vec!["libnuma", "node-bound"]),
    ];
    Ok([
        start_up(field, runs)?,
        release(field)?,
        timed(field, runs, "Cold growth: 4,096 blocks of 4 KiB to 1 MiB, per block", &growth)?,
        timed(field, runs, "Calls that name a node: 4 KiB to 1 MiB, 256 live, one thread", &bound)?,
    ]
    .concat())
}
