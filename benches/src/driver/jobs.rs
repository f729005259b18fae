//! The rows of the tables: the workers' workloads, and real programs under `LD_PRELOAD`.

use std::fs;
use std::process::Command;

use numapool_benches::workloads::{Group, WORKLOADS};

use crate::contender::{Contender, Field, GLOBAL, PRELOAD, REGISTRY, Suite};
use crate::sample::{Summary, in_turns};
use crate::{Outcome, backing, spawn};

type Program = fn(&Field, Contender) -> Outcome<Command>;

#[derive(Clone, Copy)]
pub struct Job {
    pub name: &'static str,
    pub group: Group,
    pub description: &'static str,
    program: Option<Program>,
}

#[derive(Clone, Copy)]
pub struct Cell {
    pub nanos: Summary,
    pub peak_mib: f64,
}

pub struct Row {
    pub job: Job,
    cells: Vec<(Contender, Cell)>,
}

impl Row {
    /// The suite's cells in its order, if the job is part of it.
    pub fn cells(&self, suite: &Suite) -> Option<Vec<Cell>> {
        let cell = |member| self.cells.iter().find(|(contender, _)| contender == member);
        suite.members.iter().map(|member| cell(member).map(|&(_, cell)| cell)).collect()
    }
}

fn python(field: &Field, contender: Contender) -> Outcome<Command> {
    let mut command = field.command(contender, "/usr/bin/python3");
    command.env("PYTHONMALLOC", "malloc").arg("-c").arg(include_str!("../../programs/objects.py"));
    Ok(command)
}

fn sqlite(field: &Field, contender: Contender) -> Outcome<Command> {
    let mut command = field.command(contender, "sqlite3");
    command
        .args(["-batch", ":memory:"])
        .arg(concat!("\n", include_str!("../../programs/orders.sql")));
    Ok(command)
}

fn gcc(field: &Field, contender: Contender) -> Outcome<Command> {
    let function = |n: usize| {
        format!(
            "long step{n}(long *a, int len) {{ long sum = {n};
                for (int i = 0; i < len; i++) switch (a[i] % 5) {{
                    case 0: sum += a[i] * {n}; break;
                    case 1: for (int j = i; j < len; j++) a[j] ^= sum >> 3; break;
                    default: sum -= a[len - 1 - i] / (i + {n}); }}
                return sum; }}\n"
        )
    };
    let source = field.scratch("functions.c");
    fs::write(&source, (1..=150).map(function).collect::<String>())?;
    let mut command = field.command(contender, "gcc");
    command.args(["-O2", "-S", "-o", "-"]).arg(source);
    Ok(command)
}

fn mariadb(field: &Field, contender: Contender) -> Outcome<Command> {
    let mut command = field.command(contender, "bash");
    command.arg("-c").arg(include_str!("../../programs/server.sh"));
    Ok(command)
}

impl Job {
    pub fn all() -> Vec<Self> {
        let programs: [(_, _, Program); 4] = [
            ("python3", "builds, serialises and sorts objects, with `PYTHONMALLOC=malloc`", python),
            ("sqlite3", "fills, indexes and sorts a table in memory", sqlite),
            ("gcc", "compiles 150 functions at `-O2`", gcc),
            (
                "mariadb",
                "a server starts, and answers eight clients at once with joins and JSON",
                mariadb,
            ),
        ];
        let workloads = WORKLOADS.map(|(name, group, description)| Self {
            name,
            group,
            description,
            program: None,
        });
        let programs = programs.map(|(name, description, program)| Self {
            name,
            group: Group::Program,
            description,
            program: Some(program),
        });
        workloads.into_iter().chain(programs).collect()
    }

    fn contenders(&self) -> Vec<Contender> {
        let suites: &[Suite] = match (self.program, self.group) {
            (Some(_), _) => &[PRELOAD],
            (None, Group::Program) => &[GLOBAL],
            (None, _) => &[GLOBAL, PRELOAD, REGISTRY],
        };
        let mut contenders: Vec<_> =
            suites.iter().flat_map(|suite| suite.members).copied().collect();
        contenders.sort_by_key(|&contender| contender as u8);
        contenders.dedup();
        contenders
    }

    /// Whether it is a program that only a preload can serve.
    pub fn is_external(&self) -> bool {
        self.program.is_some()
    }

    pub fn measure(&self, field: &Field, runs: usize) -> Outcome<Row> {
        let contenders = self.contenders();
        let cells = self.measure_each(field, runs, &contenders)?;
        Ok(Row { job: *self, cells: contenders.into_iter().zip(cells).collect() })
    }

    pub fn measure_each(
        &self,
        field: &Field,
        runs: usize,
        contenders: &[Contender],
    ) -> Outcome<Vec<Cell>> {
        eprintln!("bench: {}", self.name);
        let mut first_output = None;
        let mut measure = |contender| {
            let Some(program) = self.program else {
                return spawn::figures(field.worker(contender, &[self.name]));
            };
            let finished = spawn::run(program(field, contender)?)?;
            if *first_output.get_or_insert_with(|| finished.output.clone()) != finished.output {
                return Err(
                    format!("{} printed something else under {contender:?}", self.name).into()
                );
            }
            Ok(vec![finished.peak_mib, finished.time.as_nanos() as f64])
        };
        let peak_mib = measure(contenders[0])?[0];
        let summaries = in_turns(contenders, runs, |&contender| {
            backing::refresh(2 * peak_mib as usize)?;
            measure(contender)
        })?;
        let cells =
            summaries.iter().map(|figures| Cell { peak_mib: figures[0].median, nanos: figures[1] });
        Ok(cells.collect())
    }
}
