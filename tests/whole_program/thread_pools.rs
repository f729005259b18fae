//! The rayon and tokio builders. Where their memory lands is for `numa-tests` to judge.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use numapool::{ErrorKind, Topology, workers};

use crate::support::{NUMAPOOL, Running, usable_node};

#[test]
fn there_is_a_pool_and_a_runtime_for_each_node_sized_from_its_cpus() {
    let topology = Topology::detect().unwrap();
    let pools = numapool::rayon::pool_per_node().unwrap();
    let runtimes = numapool::tokio::runtime_per_node().unwrap();
    assert_eq!([pools.len(), runtimes.len()], [topology.worker_nodes().len(); 2]);
    for ((node, pool), (_, runtime)) in pools.iter().zip(&runtimes) {
        let cpus = topology.node(*node).unwrap().allowed_cpus().len();
        let threads = cpus.min(thread::available_parallelism().unwrap().get());
        assert_eq!(pool.broadcast(|_| workers::current_node()), vec![*node; threads]);
        assert_eq!(runtime.metrics().num_workers(), threads);
    }
}

#[test]
fn builders_can_be_configured() {
    let pool = numapool::rayon::pool_on(usable_node(), |it| it.num_threads(5)).unwrap();
    let runtime = numapool::tokio::runtime_on(usable_node(), |it| it.worker_threads(5)).unwrap();
    assert_eq!([pool.current_num_threads(), runtime.metrics().num_workers()], [5, 5]);
}

#[test]
fn an_unknown_node_is_an_error() {
    assert_eq!(numapool::rayon::pool_on(5000, |it| it).unwrap_err().kind(), ErrorKind::UnknownNode);
    assert_eq!(
        numapool::tokio::runtime_on(5000, |it| it).unwrap_err().kind(),
        ErrorKind::UnknownNode
    );
}

#[test]
fn the_example_server_answers_from_a_node_and_limits_each_request() {
    let example = Path::new(NUMAPOOL).with_file_name("examples/tokio_server");
    assert!(
        example.exists(),
        "with --test, first run `cargo build --examples --features rayon,tokio`"
    );
    let mut server =
        Running(Command::new(example).arg("127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap());
    let banner = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    for _ in 0..3 {
        let mut client = TcpStream::connect(banner.strip_prefix("listening on ").unwrap()).unwrap();
        client.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        client.write_all(b"one\r\ntwo\n").unwrap();
        let mut requests = client.try_clone().unwrap();
        let mut replies = BufReader::new(client).lines().map(Result::unwrap);
        for word in [": one", ": two"] {
            let reply = replies.next().unwrap();
            assert!(reply.starts_with("node ") && reply.ends_with(word), "{reply}");
        }
        for (request, end) in [
            ("count 100000000", "; use less memory or raise the limit"),
            ("count 1000", ": 2893 digits"),
        ] {
            writeln!(requests, "{request}").unwrap();
            let reply = replies.next().unwrap();
            assert!(reply.ends_with(end), "{reply}");
        }
    }
}
