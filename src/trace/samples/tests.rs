//! The store, the unwinder and the readers, each on a store of its own.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::hint::black_box;

use proptest::prelude::*;

use super::key::Weight;
use super::layout::{Header, MOST_BLOCKS, MOST_FRAMES, MOST_SITES, OCCASION_REFUSAL};
use super::store::{MANY_SITES, MOST_SITES_WITH_STACKS};
use super::*;
use crate::os::Descriptor;
use crate::os::peek::{StackReader, Window};

fn sample(address: usize, size: usize) -> Sampled<'static> {
    let (node, asker) = (Some(NodeId::new(0)), NodeId::new(0));
    Sampled { address, size, node, asker, is_node_named: false, account: b"", interval: 1 }
}

/// Adds a sample whose stack is the one frame `code`.
fn add(store: &Store, code: u64, sample: Sampled<'_>) -> bool {
    let mut key = Key::zeroed();
    key.frames[0] = code;
    sample.describe(&mut key, 1, true);
    store.add(&key, sample.address as u64, sample.size as u64, sample.interval as u64)
}

fn sum(profile: &RawProfile, figure: impl Fn(&Site) -> Estimate) -> u64 {
    profile.sites.iter().map(|site| figure(site).bytes).sum()
}

#[test]
fn a_sample_counts_as_often_as_it_is_unlikely() {
    let interval = DEFAULT_INTERVAL as u64;
    for size in (4..36).flat_map(|shift| [1u64 << shift, 3 << shift]) {
        let chance = -(-(size as f64) / interval as f64).exp_m1();
        let Weight { blocks, bytes } = Weight::of(size, interval);
        assert!((bytes as f64 * chance / size as f64 - 1.0).abs() < 1e-5, "{size}");
        assert!((blocks as f64 * chance / Weight::ONE_BLOCK as f64 - 1.0).abs() < 1e-3, "{size}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn live_total_and_peak_agree_with_a_model(
        steps in prop::collection::vec((1..40usize, 1..6u64, 0..2u32, 1..1000usize), 1..300),
    ) {
        type BySite = BTreeMap<(u64, u32), u64>;
        let store = Store::map().unwrap();
        let (mut held, mut peaks) = (BTreeMap::new(), [0; 2]);
        let [mut live, mut total, mut at_peak] = [const { BySite::new() }; 3];
        for (address, code, node, size) in steps {
            let was_held = held.remove(&address);
            prop_assert_eq!(store.remove(address as u64), was_held.is_some());
            if let Some((site, size)) = was_held {
                *live.get_mut(&site).unwrap() -= size;
                continue;
            }
            add(store, code, Sampled { node: Some(node.into()), ..sample(address, size) });
            held.insert(address, ((code, node), size as u64));
            *live.entry((code, node)).or_default() += size as u64;
            *total.entry((code, node)).or_default() += size as u64;
            let on_node = || live.iter().filter(|(site, _)| site.1 == node);
            let now: u64 = on_node().map(|(_, bytes)| bytes).sum();
            if now > peaks[node as usize] {
                peaks[node as usize] = now;
                at_peak.extend(on_node());
            }
        }
        let profile = store.profile();
        prop_assert_eq!((profile.sites.len(), profile.blocks.len()), (total.len(), held.len()));
        for site in &profile.sites {
            let key = (site.frames[0].address, site.node.unwrap().get());
            let expected = [&live, &total, &at_peak].map(|it| it.get(&key).copied().unwrap_or(0));
            prop_assert_eq!([site.live, site.total, site.at_peak].map(|it| it.bytes), expected);
        }
    }
}

#[test]
fn an_account_for_each_request_does_not_fill_the_table() {
    let store = Store::map().unwrap();
    add(store, 9, Sampled { account: b"kept", ..sample(8, 1000) });
    let requests = 2 * MOST_SITES;
    for request in 0..requests {
        let name = format!("request {request}");
        add(store, 1 + request as u64 % 3, Sampled { account: name.as_bytes(), ..sample(16, 10) });
        store.remove(16);
    }
    let profile = store.profile();
    assert!(profile.sites.len() < MANY_SITES + 16, "{}", profile.sites.len());
    assert_eq!(sum(&profile, |site| site.total), 1000 + 10 * requests as u64);
    assert_eq!(sum(&profile, |site| site.at_peak), 1010);
    assert!(profile.sites.iter().all(|site| site.frames.len() == 1));
    assert!(profile.sites.iter().any(|site| site.account == "kept" && site.live.bytes == 1000));
    assert!(profile.losses.merged_sites > 0 && profile.losses.samples_without_stack == 0);
}

#[test]
fn past_the_most_sites_totals_stay_right_and_idle_sites_make_room() {
    let store = Store::map().unwrap();
    add(store, 1 << 40, sample(1 << 40, 1 << 30));
    store.remove(1 << 40);
    (1..=MOST_SITES).for_each(|at| assert!(add(store, at as u64, sample(at, 1))));
    let full = store.profile();
    assert_eq!(sum(&full, |site| site.live), MOST_SITES as u64);
    assert_eq!(full.losses.samples_without_stack, (1 + MOST_SITES - MOST_SITES_WITH_STACKS) as u64);

    (1..=MOST_SITES).for_each(|at| assert!(store.remove(at as u64)));
    add(store, 1 << 41, sample(1, 7));
    let later = store.profile();
    assert_eq!(later.sites[later.blocks[0].site].frames[0].address, 1 << 41);
    assert_eq!(sum(&later, |site| site.total), (1 << 30) + MOST_SITES as u64 + 7);
}

#[test]
fn past_the_most_blocks_samples_are_dropped_and_counted() {
    let store = Store::map().unwrap();
    store.image.header.blocks.set(MOST_BLOCKS - 1);
    assert!(add(store, 1, sample(16, 10)) && !add(store, 1, sample(32, 20)));
    assert!(!store.remove(32) && store.remove(16) && add(store, 1, sample(48, 30)));
    let profile = store.profile();
    assert_eq!((profile.losses.dropped_samples, profile.losses.dropped_bytes), (1, 20));
    assert_eq!(sum(&profile, |site| site.live), 30);
}

#[test]
fn the_bound_on_memory_is_the_documented_one() {
    let mebibytes = size_of::<Store>().div_ceil(1 << 20);
    assert!(include_str!("../../../docs/sampling.md").contains(&format!("{mebibytes} MiB")));
}

#[inline(never)]
fn below(depth: usize, work: &mut dyn FnMut()) {
    let room = black_box([0u8; 3000]);
    if depth == 0 {
        work()
    } else {
        below(depth - 1, work)
    }
    black_box(&room);
}

#[test]
#[cfg(target_env = "gnu")]
fn a_walk_agrees_with_libgccs() {
    let store = Store::map().unwrap();
    // The second walk is served by the cache.
    for _ in 0..2 {
        below(20, &mut || {
            let (mut ours, mut theirs) = ([0; MOST_FRAMES], [std::ptr::null_mut(); MOST_FRAMES]);
            let (depth, is_whole) = store.walk(&mut ours);
            // SAFETY: the array has room for that many.
            let count = unsafe { libc::backtrace(theirs.as_mut_ptr(), MOST_FRAMES as i32) };
            let ours = ours[2..depth].iter().map(|&frame| key::address_of(frame) as usize + 1);
            let theirs = theirs[1..count as usize].iter().map(|address| address.addr());
            assert!(is_whole && depth > 20);
            assert_eq!(Vec::from_iter(ours), Vec::from_iter(theirs.filter(|&it| it != 0)));
        });
    }
    let objects = store.profile().objects;
    assert_eq!(objects[0].path, std::env::current_exe().unwrap());
    assert!(objects[1].path.ends_with("libc.so.6") && objects[1].build_id.len() == 20);
}

#[test]
fn a_deep_stack_keeps_its_inner_frames() {
    let store = Store::map().unwrap();
    below(200, &mut || assert_eq!(store.walk(&mut [0; _]), (MOST_FRAMES, false)));
}

#[test]
fn memory_that_cannot_be_read_gives_nothing() {
    use crate::os::{Access, Kernel, Linux};
    let closed = Linux.map(1 << 16, Access::None).unwrap().start;
    for address in [0, 8, closed, 1 << 60, usize::MAX - 7] {
        assert_eq!(Window::new().read::<u64>(address), None);
        assert_eq!(StackReader::new(&crate::pool::Thread::current().stack).word(address), None);
    }
    let words = Vec::from_iter(0..1000usize);
    let start = words.as_ptr().expose_provenance();
    assert_eq!(Window::new().read::<[usize; 256]>(start + 8).unwrap(), words[1..257]);
    assert_eq!(
        StackReader::new(&crate::pool::Thread::current().stack).word(start + 8 * 999),
        Some(999)
    );
}

const SAMPLE_DUMP: &[u8] = include_bytes!("../../../tests/cli/samples/dump-1.bin");

fn dump_of(store: &Store) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = CString::new(file.path().as_os_str().as_encoded_bytes()).unwrap();
    dump::write_image(store, OCCASION_REFUSAL, &Descriptor::create(&path).unwrap()).unwrap();
    std::fs::read(file.path()).unwrap()
}

#[test]
fn a_dump_of_the_first_version_reads_as_todays_does() {
    let store = Store::map().unwrap();
    let object = &store.image.objects[0];
    layout::set_bytes(&object.path, b"/usr/bin/example");
    layout::set_bytes(&object.build_id, b"\x12\x34\x56\x78");
    object.build_id_bytes.set(4);
    object.bias.set(0x10000);
    object.code[0].set(0x11000);
    object.code[1].set(0x12000);
    object.file_offset.set(0x1000);
    store.image.header.objects.set(1);
    store.image.header.interval.set(4096);
    let named = Sampled { node: Some(1.into()), is_node_named: true, ..sample(0x8000, 4096) };
    add(store, 1 << 48 | 0x11234, Sampled { account: "café".as_bytes(), interval: 4096, ..named });
    add(store, 0x99999, Sampled { node: None, asker: 1.into(), ..sample(0x20000, 100) });
    store.remove(0x20000);

    for dump in [&dump_of(store), SAMPLE_DUMP] {
        let profile = RawProfile::from_dump(dump).unwrap();
        assert_eq!((profile.occasion, profile.interval), (Occasion::Refusal, 4096));
        let ([first, second], [block]) = (&profile.sites[..], &profile.blocks[..]) else {
            panic!("{profile:?}")
        };
        assert_eq!(first.frames, [Frame { address: 0x11234, object: Some(0) }]);
        assert_eq!((first.node, &*first.account, first.live.bytes), (named.node, "café", 6480));
        assert!(first.is_node_named && !second.is_node_named);
        assert_eq!((second.node, second.asker, second.frames[0].object), (None, 1.into(), None));
        assert_eq!([second.live, second.total, second.at_peak].map(|it| it.bytes), [0, 100, 100]);
        assert_eq!((block.address, block.size, block.stands_for), (0x8000, 4096, first.live));
        let (path, build_id) = ("/usr/bin/example".into(), b"\x12\x34\x56\x78".into());
        let (bias, start, end, file_offset) = (0x10000, 0x11000, 0x12000, 0x1000);
        assert_eq!(profile.objects, [Object { path, build_id, bias, start, end, file_offset }]);
    }
}

#[test]
fn a_damaged_dump_gives_an_error_or_indices_in_range() {
    let error = |dump: &[u8]| RawProfile::from_dump(dump).unwrap_err().to_string();
    assert!(error(&SAMPLE_DUMP[..SAMPLE_DUMP.len() - 1]).contains("cut short"));
    assert!(error(&[b'x'; 4096]).contains("does not hold"));
    let with = |at: usize, word: u64| {
        let mut dump = SAMPLE_DUMP.to_vec();
        dump[at..at + 8].copy_from_slice(&word.to_ne_bytes());
        dump
    };
    assert!(error(&with(std::mem::offset_of!(Header, version), 2)).contains("version 2"));
    for at in (0..SAMPLE_DUMP.len()).step_by(8) {
        for word in [0, 7, u64::MAX] {
            let Ok(mut profile) = RawProfile::from_dump(&with(at, word)[..]) else { continue };
            profile.absorb(profile.clone());
            assert!(profile.blocks.iter().all(|block| block.site < profile.sites.len()));
            let frames = profile.sites.iter().flat_map(|site| &site.frames);
            assert!(frames.flat_map(|it| it.object).all(|index| index < profile.objects.len()));
        }
    }
}

#[test]
fn a_process_is_read_from_outside_while_it_holds_the_lock() {
    crate::testing::child::alone(|| {
        let pid = std::process::id();
        assert!(RawProfile::of_process(pid).unwrap().is_none());
        start(DEFAULT_INTERVAL).unwrap();
        assert!(record(sample(4096, 123)));
        let _stuck = store::WRITING.lock();
        let profile = RawProfile::of_process(pid).unwrap().unwrap();
        assert_eq!((profile.pid, sum(&profile, |site| site.live)), (pid, 123));
        assert!(profile.is_sampling && !profile.sites[0].is_cut_short);
        let error = RawProfile::of_process(u32::MAX).unwrap_err();
        assert!(error.to_string().contains("no such process"), "{error}");
    });
}
