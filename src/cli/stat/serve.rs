//! Answers Prometheus's scrapes with another process's figures.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use numapool::Snapshot;

use crate::failure::Failure;
use crate::process;

const MOST_CLIENTS: usize = 64;
const LONGEST_REQUEST: u64 = 16 * 1024;
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches("/metrics");
    match text.trim_start_matches(':').parse() {
        Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.trim_end_matches('/').to_socket_addrs().ok().and_then(|all| all.min()),
    }
    .ok_or("give a port such as 9184, or an address such as 0.0.0.0:9184 or [::1]:9184")
}

pub(super) fn run(pid: u32, address: SocketAddr) -> Result<(), Failure> {
    let birth = process::birth(pid);
    let listener = TcpListener::bind(address).map_err(|error| {
        Failure::new(format_args!("cannot listen on {address}: {error}; choose another address"))
    })?;
    let _ = writeln!(io::stderr(), "Serving http://{}/metrics", listener.local_addr()?);
    thread::Builder::new().spawn(move || {
        let clients = Arc::new(());
        for stream in listener.incoming() {
            let (Ok(stream), true) = (stream, Arc::strong_count(&clients) <= MOST_CLIENTS) else {
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            let counted = Arc::clone(&clients);
            let _ = thread::Builder::new().spawn(move || drop((answer(pid, &stream), counted)));
        }
    })?;
    while birth.is_some() && process::birth(pid) == birth {
        thread::sleep(Duration::from_millis(200));
    }
    let _ = writeln!(io::stderr(), "Process {pid} has ended");
    Ok(())
}

/// Holds a whole request, not each read, to a deadline.
struct Impatient<'a>(&'a TcpStream, Instant);

impl Read for Impatient<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.set_read_timeout(Some(self.1.saturating_duration_since(Instant::now())))?;
        self.0.read(buffer)
    }
}

fn answer(pid: u32, mut stream: &TcpStream) -> io::Result<()> {
    stream.set_write_timeout(Some(PATIENCE))?;
    let request = Impatient(stream, Instant::now() + PATIENCE).take(LONGEST_REQUEST);
    let mut lines = BufReader::new(request).split(b'\n');
    let first = lines.next().transpose()?.unwrap_or_default();
    while lines.next().transpose()?.is_some_and(|line| !line.trim_ascii().is_empty()) {}
    let mut words = first.split(|byte| b" ?".contains(byte));
    let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let (status, body) = match (method, path) {
        (b"GET" | b"HEAD", b"/metrics" | b"/") => match Snapshot::of_process(pid) {
            Ok(snapshot) => ("200 OK", snapshot.to_prometheus()),
            Err(error) => ("503 Service Unavailable", format!("{error}\n")),
        },
        (b"GET" | b"HEAD", _) => ("404 Not Found", "The figures are at /metrics\n".to_owned()),
        _ => ("405 Method Not Allowed", "Use GET\n".to_owned()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == b"HEAD" { "" } else { &body },
    );
    stream.write_all(response.as_bytes())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bare_port_means_loopback() {
        for text in ["9184", ":9184", " 127.0.0.1:9184 ", "http://127.0.0.1:9184/metrics"] {
            assert_eq!(super::address(text).unwrap().to_string(), "127.0.0.1:9184");
        }
        assert_eq!(super::address("[::]:1").unwrap().to_string(), "[::]:1");
        assert!(super::address("99999").is_err());
    }
}
