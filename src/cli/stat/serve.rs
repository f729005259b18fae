//! The server of `stat --listen`, which runs for as long as the process does.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::{runtime, time};

use super::pages::Pages;
use crate::failure::Failure;
use crate::process;

/// Further clients are turned away, so that descriptors are left for reading the process.
static CLIENTS: Semaphore = Semaphore::const_new(64);
const LONGEST_REQUEST: usize = 16 * 1024;
/// So that a client cannot keep its place by sending or reading slowly.
const PATIENCE_FOR_REQUEST: Duration = Duration::from_secs(5);
const PATIENCE_FOR_EXCHANGE: Duration = Duration::from_secs(60);

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches("/metrics");
    match text.trim_start_matches(':').parse() {
        Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text.trim_end_matches('/').to_socket_addrs().ok().and_then(|all| all.min()),
    }
    .ok_or("give a port such as 9184, or an address such as 0.0.0.0:9184 or [::1]:9184")
}

pub(super) fn run(pages: Pages, address: SocketAddr) -> Result<(), Failure> {
    let pid = pages.pid();
    let birth = process::birth(pid);
    runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::bind(address).await.map_err(|error| {
            Failure::new(format!("cannot listen on {address}: {error}; choose another address"))
        })?;
        let _ = writeln!(io::stderr(), "Serving http://{}/metrics", listener.local_addr()?);
        tokio::spawn(serve(Arc::new(pages), listener));
        while birth.is_some() && process::birth(pid) == birth {
            time::sleep(Duration::from_millis(200)).await;
        }
        let _ = writeln!(io::stderr(), "Process {pid} has ended");
        Ok(())
    })
}

async fn serve(pages: Arc<Pages>, listener: TcpListener) {
    let mut http = http1::Builder::new();
    // `half_close` answers a client that shuts its side once it has asked, as `nc` does.
    http.keep_alive(false).half_close(true).title_case_headers(true).max_buf_size(LONGEST_REQUEST);
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE_FOR_REQUEST);
    loop {
        let (Ok((stream, _)), Ok(place)) = (listener.accept().await, CLIENTS.try_acquire()) else {
            time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let pages = Arc::clone(&pages);
        let service = service_fn(move |request| Arc::clone(&pages).answer(request));
        let exchange = http.serve_connection(TokioIo::new(stream), service);
        let exchange = time::timeout(PATIENCE_FOR_EXCHANGE, exchange);
        tokio::spawn(async move { drop((exchange.await, place)) });
    }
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
