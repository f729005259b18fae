//! How time changes with the number of threads, up to one for each CPU.

use crate::contender::Contender::*;
use crate::contender::Field;
use crate::report::{table, time};
use crate::sample::in_turns;
use crate::{Outcome, spawn};

pub fn tables(field: &Field, runs: usize) -> Outcome<String> {
    eprintln!("bench: scaling");
    let cpus = std::thread::available_parallelism()?.get();
    let entrants = [
        Preload,
        Mimalloc,
        Snmalloc,
        Jemalloc,
        Tcmalloc,
        Glibc,
        PreloadInAccount,
        PreloadSampled,
        JemallocSampled,
    ];
    let header: Vec<_> = ["Threads"].into_iter().chain(entrants.map(|it| it.name())).collect();
    let scenes: [(_, _, _, &[_]); 3] = [
        (
            "Each thread replaces its own blocks of 16 B to 1 KiB",
            "churn",
            1,
            &["4096", "1024", "10000000"],
        ),
        ("The same with 16 B to 1 MiB", "churn", 1, &["256", "1048576", "1000000"]),
        ("Pairs of threads free each other's small blocks", "pairs", 2, &["2000000"]),
    ];
    let mut text = String::new();
    for (title, probe, fewest, rest) in scenes {
        let mut rows = Vec::new();
        let counts = std::iter::successors(Some(fewest), |count| Some(4 * count));
        for threads in counts
            .take_while(|&count| count < cpus)
            .chain([cpus.max(fewest)])
            .map(|it| it.to_string())
        {
            let arguments = [&[probe, &threads], rest].concat();
            let results =
                in_turns(&entrants, runs, |&it| spawn::figures(field.worker(it, &arguments)))?;
            rows.push(
                [threads]
                    .into_iter()
                    .chain(results.iter().map(|figures| time(figures[1])))
                    .collect(),
            );
        }
        text += &table(title, &header, rows);
    }
    Ok(text)
}
