//! The thread that empties the ring into the file. It never allocates.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, SystemTime};

use super::event::{HEAD_WORDS, TAIL_WORDS};
use super::file::LogFile;
use super::json::Lines;
use super::session::Session;
use super::system;
use crate::os::text::StackText;
use crate::os::{self, process};

const VERSION: u32 = 1;
const IDLE_NAP: Duration = Duration::from_millis(2);

struct Writer {
    session: &'static Session,
    file: LogFile,
    started_unix_millis: u128,
    /// What the first line says now.
    declared_dropped: u64,
}

/// Turns readings of the monotonic clock into times since the log started, which never fall.
struct Timeline {
    started: u64,
    latest: u64,
}

impl Timeline {
    fn starting_at(started: u64) -> Self {
        Self { started, latest: started }
    }

    /// A thread reads the clock before it takes its place in the ring, so another can overtake it.
    fn place(&mut self, nanos: u64) -> u64 {
        self.latest = self.latest.max(nanos);
        self.latest - self.started
    }
}

pub(super) fn run(session: &'static Session) {
    os::thread::set_name(c"numapool-log");
    let mut handover = session.file.lock();
    let Some(file) = handover.take() else { return };
    // In a shared table, opening the file again would race with the program's own use of numbers.
    session.has_own_table.store(file.descriptor().move_to_own_table(), Relaxed);
    drop(handover);
    let started_unix_millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let mut writer = Writer { session, file, started_unix_millis, declared_dropped: 0 };
    let (mut lines, mut buffer) = (Lines::EMPTY, [0; HEAD_WORDS + TAIL_WORDS]);
    let (mut position, mut timeline) =
        (session.ring.released(), Timeline::starting_at(session.started));
    while position < session.end.load(Relaxed) {
        while lines.has_room()
            && let Some(record) = session.ring.take(&mut position, &mut buffer)
        {
            if session.owns(record) {
                lines.event(record, timeline.place(record[0]));
            }
        }
        session.ring.release(position);
        let is_idle = lines.has_room();
        writer.write(&mut lines);
        if is_idle {
            process::nap(IDLE_NAP);
        }
    }
    let node = os::thread::current_node().map_or(0, |node| node.get());
    let thread = u64::from(system::thread_id()) << 32 | u64::from(node);
    lines.open("end", timeline.place(system::nanos()), thread, None);
    lines.number("dropped", session.dropped.load(Relaxed));
    lines.close();
    writer.write(&mut lines);
    drop(writer);
    // Release pairs with the Acquire loads in `session`.
    session.is_written.store(true, Release);
}

impl Writer {
    /// The count is padded, so that the line can be rewritten in place.
    fn first_line(&self) -> StackText {
        let Self { started_unix_millis, declared_dropped, .. } = self;
        StackText::format(format_args!(
            "{{\"format\":\"numapool-memory-log\",\"version\":{VERSION},\"pid\":{},\
             \"started_unix_ms\":{started_unix_millis},\"dropped\":{declared_dropped:<20}}}\n",
            std::process::id()
        ))
        .unwrap_or(StackText::new())
    }

    fn write(&mut self, lines: &mut Lines) {
        let mut outcome = Ok(());
        if self.file.is_empty() {
            outcome = self.file.append(self.first_line().as_bytes());
        }
        if !lines.as_bytes().is_empty() {
            outcome = outcome.and_then(|()| self.file.append(lines.as_bytes()));
        }
        if let Err((kept, errno)) = outcome {
            let lost = lines.as_bytes()[kept..].split_inclusive(|&byte| byte == b'\n');
            let lost = lost.filter(|line| !line.starts_with(b"{\"event\":\"end\"")).count();
            self.session.dropped.fetch_add(lost as u64, Relaxed);
            let _ = self.session.errno.compare_exchange(0, errno as i32, Relaxed, Relaxed);
        }
        lines.clear();
        let dropped = self.session.dropped.load(Relaxed);
        if std::mem::replace(&mut self.declared_dropped, dropped) != dropped {
            self.file.rewrite_first_line(self.first_line().as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_count_from_the_start_and_never_fall() {
        let mut timeline = super::Timeline::starting_at(100);
        assert_eq!([90, 150, 140, 0, 170].map(|it| timeline.place(it)), [0, 50, 50, 50, 70]);
    }
}
