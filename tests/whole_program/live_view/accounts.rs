//! Accounts in `stat`, `top` and the metrics.

use std::collections::BTreeSet;
use std::fs;
use std::hint::black_box;

use numapool::{Account, Snapshot};
use serde_json::{Value, json};

use super::{get, listen, numapool};
use crate::child::alone;
use crate::support::{Scratch, bounded, installed, succeed};

const MIB: usize = 1 << 20;
const AWKWARD: &str = "é\"} 1\n\\\x1b[2J";

fn holding(name: &str, bytes: usize) -> (Account, Vec<u8>) {
    let account = Account::new(name).unwrap();
    let block = account.run(|| black_box(Vec::with_capacity(bytes)));
    (account, block)
}

#[test]
fn the_largest_accounts_are_listed_and_their_names_stay_text() {
    alone(|| {
        // The large ones come after the small, in a second segment.
        let _small: Vec<_> = (0..1500).map(|_| holding("small", 16)).collect();
        let large = [holding("twin", 2 * MIB), holding(AWKWARD, 4 * MIB), holding("twin", 3 * MIB)];
        large[1].0.run(|| drop(black_box(Vec::<u8>::with_capacity(2 * MIB))));
        let pid = std::process::id();
        let expected = json!([
            {"name": AWKWARD, "live_bytes": 4 * MIB, "peak_bytes": 6 * MIB},
            {"name": "twin", "live_bytes": 3 * MIB, "peak_bytes": 3 * MIB},
            {"name": "twin", "live_bytes": 2 * MIB, "peak_bytes": 2 * MIB},
        ]);
        for command in ["stat", "top --interval 0.1"] {
            let json: Value = numapool(&format!("{command} {pid} --json")).parse().unwrap();
            let accounts = json["accounts"].as_array().unwrap();
            assert_eq!((Value::from(&accounts[..3]), accounts.len()), (expected.clone(), 100));
            let shown = numapool(&format!("{command} {pid}"));
            assert!(shown.contains(r#"é"} 1\n\\u{1b}[2J"#) && !shown.contains('\x1b'), "{shown}");
            assert!(shown.contains("10 largest of 1503"), "{shown}");
        }

        let (_server, address) = listen(&pid.to_string());
        let metrics = get(&address, "/metrics").unwrap();
        for text in [&metrics, &Snapshot::current().to_prometheus()] {
            for line in [
                "numapool_account_peak_bytes{account=\"é\\\"} 1\\n\\\\\x1b[2J\"} 6291456",
                "numapool_account_live_bytes{account=\"twin\"} 3145728",
                "numapool_largest_account_bytes 4194304",
                "numapool_accounts 1503",
            ] {
                assert!(text.lines().any(|it| it == line), "{line} is not in {text}");
            }
        }
        let Some(promtool) = installed("promtool") else { return };
        let scratch = Scratch::new();
        fs::write(scratch.path().join("metrics"), metrics).unwrap();
        let metrics = fs::File::open(scratch.path().join("metrics")).unwrap();
        assert_eq!(succeed(bounded(promtool).args(["check", "metrics"]).stdin(metrics)), "");
    });
}

#[test]
fn names_that_come_and_go_leave_a_bounded_number_of_series() {
    alone(|| {
        let (_server, address) = listen(&std::process::id().to_string());
        let mut served = BTreeSet::new();
        for round in 0..5 {
            let _requests: Vec<_> =
                (0..40).map(|n| holding(&format!("{round}.{n}"), MIB)).collect();
            for _ in 0..2 {
                let metrics = get(&address, "/metrics").unwrap();
                let series = metrics.lines().filter(|line| line.contains("{account="));
                served.extend(series.map(|line| line.rsplit_once(' ').unwrap().0.to_owned()));
                // An account without a series of its own still shows here.
                assert!(metrics.contains("\nnumapool_largest_account_bytes 1048576\n"));
            }
        }
        assert_eq!(served.len(), 2 * 64);
    });
}

#[cfg(feature = "metrics")]
#[test]
fn a_recorder_gets_a_bounded_number_of_series_and_zero_for_accounts_that_have_gone() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};
    alone(|| {
        let recorder = DebuggingRecorder::new();
        let publish =
            || metrics::with_local_recorder(&recorder, || Snapshot::current().publish_metrics());
        let levels = || {
            let all = recorder.snapshotter().snapshot().into_vec().into_iter();
            let all = all.filter(|(key, ..)| key.key().name() == "numapool_account_live_bytes");
            all.map(|(.., value)| value).collect::<Vec<_>>()
        };
        let tenant = holding("tenant", 2 * MIB);
        publish();
        assert_eq!(levels(), [DebugValue::Gauge(((2 * MIB) as f64).into())]);
        for request in 0..200 {
            let _request = holding(&request.to_string(), MIB);
            (0..2).for_each(|_| publish());
        }
        drop(tenant);
        publish();
        let levels = levels();
        assert!(levels.len() == 64 && levels.iter().all(|it| *it == DebugValue::Gauge(0.0.into())));
    });
}
