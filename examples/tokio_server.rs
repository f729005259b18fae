//! A line server with a runtime for each node. A connection stays on the node that accepted it, and
//! so does all that it allocates. Each request has an account with a limit, so a greedy one fails alone.
//!
//! ```sh
//! cargo run --features tokio --example tokio_server -- 127.0.0.1:7878
//! printf 'hello\ncount 1000\ncount 100000000\n' | nc -N 127.0.0.1 7878
//! ```

use std::error::Error;
use std::{env, io};

use numapool::{Account, ByteSize, NodeId, NumaAlloc};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

#[global_allocator]
static ALLOCATOR: NumaAlloc = NumaAlloc::new();

const LONGEST_LINE: u64 = 64 << 10;
const REQUEST_LIMIT: usize = 8 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let address = env::args().nth(1).unwrap_or_else(|| "127.0.0.1:7878".to_owned());
    let listener = std::net::TcpListener::bind(&address)
        .map_err(|error| format!("cannot listen on {address}: {error}"))?;
    listener.set_nonblocking(true)?;

    let runtimes = numapool::tokio::runtime_per_node()?;
    let mut acceptors = Vec::new();
    for (node, runtime) in &runtimes {
        // Spawned, because a future given to `block_on` would run here on the main thread.
        acceptors.push((runtime, runtime.spawn(accept(*node, listener.try_clone()?))));
    }
    println!("listening on {}", listener.local_addr()?);
    for (runtime, acceptor) in acceptors {
        runtime.block_on(acceptor)??;
    }
    Ok(())
}

async fn accept(node: NodeId, listener: std::net::TcpListener) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (stream, peer) = listener.accept().await?;
        // Spawned from the node, so the task's own state is there too.
        tokio::spawn(async move {
            if let Err(error) = serve(node, stream).await {
                eprintln!("{peer}: {error}");
            }
        });
    }
}

/// Answers each line, with the node that served it and the request's peak.
async fn serve(node: NodeId, stream: TcpStream) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut line = String::new();
    while (&mut stream).take(LONGEST_LINE).read_line(&mut line).await? > 0 {
        let request = line.trim_end();
        let account =
            Account::builder(request).limit(REQUEST_LIMIT).build().map_err(io::Error::other)?;
        let answer =
            account.enforce(answer(request)).await.unwrap_or_else(|error| error.to_string());
        let peak = ByteSize::new(account.stats().peak_bytes());
        let reply = format!("node {node} (peak {peak}): {answer}\n");
        stream.write_all(reply.as_bytes()).await?;
        line.clear();
    }
    Ok(())
}

/// `count N` spells out the numbers up to N. Anything else is sent back. This knows nothing of accounts.
async fn answer(request: &str) -> String {
    let Some(Ok(last)) = request.strip_prefix("count ").map(str::parse::<u64>) else {
        return request.to_owned();
    };
    let mut numbers = Vec::new();
    for number in 1..=last {
        numbers.push(number.to_string());
        if number % 1000 == 0 {
            tokio::task::yield_now().await;
        }
    }
    format!("{} digits", numbers.iter().map(String::len).sum::<usize>())
}
