//! Chrome's trace format: a counter for each node, and a mark for every event but the raw ones.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::reader::{Event, Kind};
use super::summary::Summary;

pub(super) struct Trace<W> {
    output: W,
    /// What goes before the next entry.
    prefix: &'static str,
}

fn micros(nanos: u64) -> f64 {
    nanos as f64 / 1e3
}

impl<W: Write> Trace<W> {
    pub(super) fn new(output: W) -> Self {
        Self { output, prefix: "{\"traceEvents\":[\n" }
    }

    fn write(&mut self, entry: &Value) -> io::Result<()> {
        write!(self.output, "{}{entry}", std::mem::replace(&mut self.prefix, ",\n"))
    }

    pub(super) fn add(&mut self, event: &Event) -> io::Result<()> {
        let category = match event.event {
            Kind::Step => "step",
            Kind::TensorAllocate => "tensor",
            Kind::TensorFree => "tensor freed",
            Kind::TensorOutput => "output",
            Kind::Grow => "grow",
            Kind::Release => "release",
            Kind::Wait => "wait",
            Kind::Spill => "spill",
            Kind::Failure => "failure",
            Kind::Allocate | Kind::Free | Kind::Resize | Kind::End | Kind::Other => return Ok(()),
        };
        let mut details = json!({
            "node": event.node, "bytes": event.bytes, "id": event.id, "index": event.index,
            "element_type": event.element_type, "shape": event.shape, "cause": event.cause,
            "held_bytes": event.held_bytes, "to_node": event.to_node,
            "step": Some(event.step).filter(|&step| step != -6),
        });
        details.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
        let name = match &*event.name {
            "" => category.to_owned(),
            name => format!("{category}: {name}"),
        };
        let start = event.ns.saturating_sub(event.waited_ns.unwrap_or(0));
        let mut entry = json!({
            "name": name, "cat": category, "ph": "i", "ts": micros(start), "pid": 1,
            "tid": event.thread, "args": details,
        });
        if event.waited_ns.is_some() {
            (entry["ph"], entry["dur"]) = (json!("X"), json!(micros(event.ns - start)));
        }
        self.write(&entry)
    }

    /// Returns the output, flushed.
    pub(super) fn finish(mut self, summary: &Summary) -> io::Result<W> {
        let name = summary.pid.map_or("numapool".to_owned(), |pid| format!("Process {pid}"));
        self.write(
            &json!({ "name": "process_name", "ph": "M", "pid": 1, "args": { "name": name } }),
        )?;
        for node in &summary.nodes {
            let name = node.name();
            for &(ns, bytes) in
                node.timeline.iter().chain([&(summary.duration_ns, node.live_bytes)])
            {
                let args = json!({ "live bytes": bytes });
                self.write(
                    &json!({ "name": name, "ph": "C", "ts": micros(ns), "pid": 1, "args": args }),
                )?;
            }
        }
        self.output.write_all(b"\n]}\n")?;
        self.output.flush().map(|()| self.output)
    }
}
