//! How soon a large strict buffer is ready, beside one thread's `mmap` and touch with the same
//! pages. The contenders take turns in one process, and each turn starts with the next of them.
#![allow(unsafe_code)]

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;
use std::{io, ptr};

use numapool::{BigBufferBuilder, ByteSize, Pages, Placement, Policy, ProcessState};

const USAGE: &str = "usage: big-buffers [base | transparent | both] [SIZE] [TURNS]";
const HUGE_PAGE: usize = 2 << 20;
/// `None` is the peer; the others are numapool with so many threads.
const CONTENDERS: [Option<usize>; 3] = [None, Some(1), Some(2)];

type Outcome<T> = Result<T, Box<dyn Error>>;

/// The seconds until a buffer was ready, and how much of it was then in huge pages.
struct Sample {
    seconds: f64,
    huge_bytes: usize,
}

impl Sample {
    /// Called while the buffer exists. Nothing else in the process is large.
    fn since(start: Instant) -> Outcome<Self> {
        let seconds = start.elapsed().as_secs_f64();
        let rollup = std::fs::read_to_string("/proc/self/smaps_rollup")?;
        let line = rollup.lines().find_map(|line| line.strip_prefix("AnonHugePages:"));
        let kib: usize = line.unwrap_or("0").trim_end_matches("kB").trim().parse()?;
        Ok(Self { seconds, huge_bytes: kib << 10 })
    }
}

fn map_and_touch(bytes: usize, pages: Pages) -> Outcome<Sample> {
    let start = Instant::now();
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    let advice = if pages == Pages::Base { libc::MADV_NOHUGEPAGE } else { libc::MADV_HUGEPAGE };
    // SAFETY: a new mapping, written only within its length and not used after it is unmapped.
    unsafe {
        let padded = libc::mmap(ptr::null_mut(), bytes + HUGE_PAGE, access, flags, -1, 0);
        if padded == libc::MAP_FAILED {
            return Err(io::Error::last_os_error().into());
        }
        let buffer = padded.cast::<u8>().map_addr(|it| it.next_multiple_of(HUGE_PAGE));
        libc::madvise(buffer.cast(), bytes, advice);
        let base_page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page = if pages == Pages::Base { base_page } else { HUGE_PAGE };
        (0..bytes).step_by(page).for_each(|offset| buffer.add(offset).write_volatile(1));
        let sample = Sample::since(start);
        libc::munmap(padded, bytes + HUGE_PAGE);
        sample
    }
}

fn strict_buffer(builder: &BigBufferBuilder<'_>, bytes: usize) -> Outcome<Sample> {
    let start = Instant::now();
    let buffer = builder.zeroed::<u8>(bytes)?;
    let sample = Sample::since(start)?;
    let backing = buffer.backing();
    if backing.policy() != Policy::Strict || backing.fallback().is_some() {
        return Err(format!("the buffer is not the kind to be measured: {backing}").into());
    }
    if Placement::of(&buffer).is_ok_and(|found| found.pages_on(buffer.node()) != found.pages()) {
        return Err("the buffer has pages that are not on its node".into());
    }
    Ok(sample)
}

/// The least, the median and the most.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    [values[0], (values[last / 2] + values[last.div_ceil(2)]) / 2.0, values[last]]
}

fn compare(state: &ProcessState, pages: Pages, bytes: usize, turns: usize) -> Outcome<()> {
    let builder = BigBufferBuilder::new(state).pages(pages);
    let run = |contender| match contender {
        None => map_and_touch(bytes, pages),
        Some(threads) => strict_buffer(&builder.clone().threads(threads), bytes),
    };
    // Only this refuses a bad size.
    run(Some(2))?;
    let mut samples = CONTENDERS.map(|_| Vec::new());
    for turn in 0..turns {
        for index in (turn..).take(CONTENDERS.len()).map(|it| it % CONTENDERS.len()) {
            // Not counted: a hypervisor may have taken free pages back, and must back them again.
            map_and_touch(bytes, Pages::Transparent)?;
            samples[index].push(run(CONTENDERS[index])?);
        }
    }

    println!("\n{}, {pages}, {turns} turns\n", ByteSize::new(bytes));
    println!(
        "| Contender | Median | Range | Speed ÷ mmap and touch | The same by turn | In huge pages |"
    );
    println!("|---|---|---|---|---|---|");
    let millis = |samples: &[Sample]| spread(samples.iter().map(|it| it.seconds * 1e3));
    for (contender, own) in CONTENDERS.iter().zip(&samples) {
        let name = contender.map_or("mmap and touch".into(), |it| format!("`threads({it})`"));
        let [least, median, most] = millis(own);
        let speed = millis(&samples[0])[1] / median;
        let [worst, _, best] =
            spread(samples[0].iter().zip(own).map(|(a, b)| a.seconds / b.seconds));
        let [huge, ..] = spread(own.iter().map(|it| 100.0 * it.huge_bytes as f64 / bytes as f64));
        println!(
            "| {name} | {median:.0} ms | {least:.0} to {most:.0} | {speed:.2} | {worst:.2} to \
             {best:.2} | {huge:.0}% |"
        );
    }
    Ok(())
}

fn run() -> Outcome<()> {
    let mut arguments = std::env::args().skip(1);
    let kinds: &[_] = match arguments.next().as_deref() {
        Some("base") => &[Pages::Base],
        Some("transparent") => &[Pages::Transparent],
        Some("both") | None => &[Pages::Base, Pages::Transparent],
        Some(_) => return Err(USAGE.into()),
    };
    let bytes = arguments.next().as_deref().unwrap_or("4G").parse::<ByteSize>()?.get();
    let turns = arguments.next().map_or(Ok(15), |turns| turns.parse()).or(Err(USAGE))?;
    if bytes == 0 || turns == 0 || arguments.next().is_some() {
        return Err(USAGE.into());
    }
    let state = ProcessState::new()?;
    // So that both contenders touch local memory.
    let _pinned = numapool::workers::pin_current(numapool::workers::current_node())?;
    kinds.iter().try_for_each(|&pages| compare(&state, pages, bytes, turns))
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
