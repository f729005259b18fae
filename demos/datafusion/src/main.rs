//! Runs TPC-H queries at the same time on unmodified DataFusion, each in an account with a limit.
//! One greedy query ends with numapool's error, and the others return the rows that they return alone.
//!
//! ```sh
//! cargo run --release --manifest-path demos/datafusion/Cargo.toml --example datafusion -- [SCALE]
//! ```

mod tpch;

use std::any::Any;
use std::error::Error;
use std::sync::Arc;

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use datafusion::execution::memory_pool::{PeakRecordingPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::future::BoxFuture;
use numapool::account::Charged;
use numapool::{Account, ByteSize, NumaAlloc};

use tpch::Tables;

#[global_allocator]
static ALLOCATOR: NumaAlloc = NumaAlloc::new();

/// For each query, at a scale factor of 1.
const LIMIT: f64 = (2560_u64 << 20) as f64;
const GREEDY: &str = "select a.l_comment, b.l_comment, count(*) from lineitem a, lineitem b \
    where a.l_suppkey = b.l_suppkey group by 1, 2";

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;
type Anything = Box<dyn Any + Send>;

/// Carries the account into every task that DataFusion spawns.
struct InAccount;

impl JoinSetTracer for InAccount {
    fn trace_future(&self, task: BoxFuture<'static, Anything>) -> BoxFuture<'static, Anything> {
        Box::pin(Charged::in_current(task))
    }

    fn trace_block(
        &self,
        work: Box<dyn FnOnce() -> Anything + Send>,
    ) -> Box<dyn FnOnce() -> Anything + Send> {
        Box::new(Account::carry(work))
    }
}

/// DataFusion has no limit here. Its pool only records what it reserves.
fn recorder() -> Arc<PeakRecordingPool> {
    Arc::new(PeakRecordingPool::new(Arc::new(UnboundedMemoryPool::default())))
}

async fn rows_of(sql: String, tables: Tables, pool: Arc<PeakRecordingPool>) -> Outcome<String> {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc()?;
    let session = SessionContext::new_with_config_rt(SessionConfig::new(), runtime);
    for (name, table) in tables {
        session.register_table(name, table)?;
    }
    Ok(pretty_format_batches(&session.sql(&sql).await?.collect().await?)?.to_string())
}

#[tokio::main]
async fn main() -> Outcome<()> {
    let scale = std::env::args().nth(1).map_or(Some(0.1), |text| text.parse().ok());
    let scale = scale
        .filter(|it| (0.02..=10.0).contains(it))
        .ok_or("give a scale factor from 0.02 to 10")?;
    set_join_set_tracer(&InAccount)?;
    let tables = tpch::tables(scale)?;

    let mut queries = Vec::new();
    for (name, sql) in tpch::queries() {
        let alone = rows_of(sql.clone(), tables.clone(), recorder()).await?;
        queries.push((name, sql, Some(alone)));
    }
    queries.push(("greedy".to_owned(), GREEDY.to_owned(), None));

    let limit = (LIMIT * scale) as usize;
    let mut running = Vec::new();
    for (name, sql, alone) in queries {
        let (account, pool) = (Account::builder(&name).limit(limit).build()?, recorder());
        let task = tokio::spawn(account.enforce(rows_of(sql, tables.clone(), pool.clone())));
        running.push((account, pool, task, alone));
    }

    println!("Scale factor {scale}, and a limit of {} for each query", ByteSize::new(limit));
    println!("{:<8}{:>12}{:>12}  Outcome", "Query", "Peak", "Reserved");
    for (account, pool, task, alone) in running {
        let outcome = match (task.await?, alone) {
            (Ok(rows), Some(alone)) => {
                (rows? == alone).then(|| "the same rows as alone".to_owned())
            }
            (Err(error), None) => Some(error.to_string()),
            (Err(error), Some(_)) => return Err(error.into()),
            (Ok(_), None) => return Err("the greedy query was not stopped".into()),
        };
        let outcome = outcome.ok_or_else(|| format!("{} returned other rows", account.name()))?;
        let [peak, reserved] = [account.stats().peak_bytes(), pool.peak_reserved()]
            .map(|it| ByteSize::new(it).to_string());
        println!("{:<8}{peak:>12}{reserved:>12}  {outcome}", account.name());
    }
    Ok(())
}
