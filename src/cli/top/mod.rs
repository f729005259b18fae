//! `numapool top`: watermarks and rates, drawn afresh every moment.

mod draw;
mod sample;
mod terminal;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use numapool::Topology;
use serde_json::json;

use crate::failure::Failure;
use crate::{arguments, present, process, stat, time};
use sample::{Sample, View};
use terminal::{Input, Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A process of yours that uses numapool [default: all of them together]
    #[arg(value_parser = arguments::pid)]
    pid: Option<u32>,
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
    let pid = args.pid.map(process::meant_by).transpose()?;
    let topology = Topology::detect()?;
    let first = Sample::take(pid, &topology)?;
    if args.json {
        let nodes = stat::nodes_json(&process::by_node(first.processes.values()));
        let pids: Vec<_> = first.processes.keys().collect();
        return present::print_json(json!({ "pids": pids, "nodes": nodes }));
    }
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if args.once || is_dumb || !io::stdout().is_terminal() || !io::stdin().is_terminal() {
        std::thread::sleep(args.interval);
        let view = View::new(pid, &first, &Sample::take(pid, &topology)?, &topology);
        return present::print(&(draw::frame(&view, present::WIDTH, None).join("\n") + "\n"));
    }
    watch(pid, args.interval, first, &topology)
}

fn watch(
    pid: Option<u32>,
    interval: Duration,
    mut last: Sample,
    topology: &Topology,
) -> Result<(), Failure> {
    let birth = pid.and_then(process::birth);
    let mut view = View::new(pid, &last, &last, topology);
    let (mut due, mut scroll) = (Instant::now() + interval, 0_usize);
    let terminal = Terminal::take_over()?;
    loop {
        let (width, height) = terminal.size();
        scroll = scroll.min(draw::most_scroll(&view, height));
        terminal.show(&draw::frame(&view, width, Some((scroll, height))))?;
        match terminal.next_input(due) {
            Input::Quit => return Ok(()),
            Input::Scroll(rows) => scroll = scroll.saturating_add_signed(rows),
            Input::Timeout if pid.and_then(process::birth) != birth => {
                drop(terminal);
                let frame = draw::frame(&view, width, None).join("\n");
                return present::print(&format!("{frame}\nThe process has ended.\n"));
            }
            Input::Timeout => {
                // A process has no figures for a moment when it calls `exec`.
                if let Ok(next) = Sample::take(pid, topology) {
                    view = View::new(pid, &last, &next, topology);
                    last = next;
                }
                due = Instant::now() + interval;
            }
        }
    }
}
