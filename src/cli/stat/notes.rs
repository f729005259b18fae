//! What the figures alone would not tell an operator. `stat`, `top` and `run --summary` all say it.

use numapool::{ByteSize, NodeUsage, Room, Snapshot};

use crate::present::Style;
use crate::procfs;

/// Whether memory outside the heap is more than any program's stacks, code and static data.
pub fn is_much(outside: usize, inside: usize) -> bool {
    outside >= (16 << 20).max(inside / 4)
}

fn sum(snapshot: &Snapshot, figure: fn(&NodeUsage) -> usize) -> usize {
    snapshot.nodes().iter().map(figure).sum()
}

/// The bytes outside the heap, and a warning, if they are a large part of the program.
pub fn outside_heap(snapshot: &Snapshot) -> Option<(usize, String)> {
    let outside = sum(snapshot, NodeUsage::outside_bytes);
    let inside = sum(snapshot, |node| node.heap_bytes() + node.unplaced_bytes());
    if !is_much(outside, inside) {
        return None;
    }
    let (pid, most) = snapshot.processes().max_by_key(|it| sum(it.1, NodeUsage::outside_bytes))?;
    let cause = if most.pools().is_empty() {
        format!("Process {pid} has the most, and shares no figures.")
    } else if has_python_arenas(pid) {
        "Python has its own arenas for small objects; set PYTHONMALLOC=malloc to bring them in."
            .to_owned()
    } else {
        "It is another allocator's, or the program's own mappings, stacks or static data."
            .to_owned()
    };
    let size = ByteSize::new(outside);
    let effect = "so numapool does not count, limit or place it";
    Some((outside, format!("{size} is outside the heap, {effect}. {cause}")))
}

fn has_python_arenas(pid: u32) -> bool {
    let read = |name| {
        let contents = procfs::read_about_memory(pid, name).unwrap_or_default();
        String::from_utf8_lossy(&contents).into_owned()
    };
    let is_interpreter = |line: &str| {
        let file = line.rsplit_once('/').unwrap_or_default().1;
        file.starts_with("python") || file.starts_with("libpython")
    };
    read("maps").lines().any(is_interpreter)
        && !read("environ").split('\0').any(|it| it.starts_with("PYTHONMALLOC=malloc"))
}

/// Why a sum's held bytes can be several times its resident bytes.
pub fn shared_pages(snapshot: &Snapshot) -> Option<String> {
    let is_worker = |(pid, _)| {
        procfs::forked_from(pid).is_some_and(|parent| snapshot.processes().any(|it| it.0 == parent))
    };
    let note = "Resident counts the pages that forked workers share once. Live, Peak and Held count \
                them in every process.";
    snapshot.processes().any(is_worker).then(|| note.to_owned())
}

/// "the cgroup's", to go before the size of the limit.
pub fn owner(room: Room) -> String {
    format!("the {}'s", room.name())
}

/// From 0 to 1.
pub fn fullness(room: Room) -> f64 {
    1.0 - room.left_bytes() as f64 / room.limit_bytes().max(1) as f64
}

pub fn tone(fullness: f64) -> Style {
    match fullness {
        0.9.. => Style::Bad,
        0.7.. => Style::Warning,
        _ => Style::Good,
    }
}
