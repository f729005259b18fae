//! `numapool top`: watermarks and rates, drawn afresh every moment.

mod bar;
mod draw;
mod sample;
mod terminal;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use numapool::{Observer, Topology};
use serde_json::json;

use crate::failure::Failure;
use crate::process::Subject;
use crate::{arguments, present, process, stat, time};
use sample::{Sample, View};
use terminal::{Input, Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A process of yours that uses numapool [default: all of them together]
    #[arg(value_parser = arguments::pid)]
    pid: Option<u32>,
    /// Add all its descendants; the pages that they share count once
    #[arg(long, requires = "pid")]
    tree: bool,
    /// Seconds between readings, or a time such as 500ms
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,
    /// Print one frame and end, as happens without a terminal
    #[arg(long)]
    once: bool,
    /// Print one reading as JSON
    #[arg(long)]
    json: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = time::parse(text).ok().filter(|it| (0.1..=3600.0).contains(&it.as_secs_f64()));
    time.ok_or("give a time from 0.1 s to an hour, such as 2 or 500ms")
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let subject = args.pid.map_or(Ok(Subject::All), |id| Subject::new(id, args.tree))?;
    let (topology, mut observer) = (Topology::detect()?, Observer::new());
    let first = Sample::take(subject, &mut observer, &topology)?;
    if args.json {
        return present::print_json(json!({
            "pids": stat::pids_json(&first.snapshot),
            "nodes": stat::nodes_json(&first.snapshot),
            "accounts": stat::accounts_json(&first.snapshot),
        }));
    }
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if args.once || is_dumb || !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        std::thread::sleep(args.interval);
        let next = Sample::take(subject, &mut observer, &topology)?;
        let view = View::new(subject, &first, &next, &topology);
        return present::print(&(draw::frame(&view, present::WIDTH, None).join("\n") + "\n"));
    }
    watch(subject, observer, args.interval, first, &topology)
}

fn watch(
    subject: Subject,
    mut observer: Observer,
    interval: Duration,
    mut last: Sample,
    topology: &Topology,
) -> Result<(), Failure> {
    let birth = subject.pid().and_then(process::birth);
    let mut view = View::new(subject, &last, &last, topology);
    let (mut due, mut scroll) = (Instant::now() + interval, 0_usize);
    let terminal = Terminal::take_over()?;
    loop {
        let (width, height) = terminal.size();
        scroll = scroll.min(draw::most_scroll(&view, height));
        terminal.show(&draw::frame(&view, width, Some((scroll, height))))?;
        match terminal.next_input(due) {
            Input::Quit => return Ok(()),
            Input::Scroll(rows) => scroll = scroll.saturating_add_signed(rows),
            Input::Timeout if subject.pid().and_then(process::birth) != birth => {
                drop(terminal);
                let frame = draw::frame(&view, width, None).join("\n");
                return present::print(&format!("{frame}\nThe process has ended.\n"));
            }
            Input::Timeout => {
                // A process has no figures for a moment when it calls `exec`.
                if let Ok(next) = Sample::take(subject, &mut observer, topology) {
                    view = View::new(subject, &last, &next, topology);
                    last = next;
                }
                due = Instant::now() + interval;
            }
        }
    }
}
