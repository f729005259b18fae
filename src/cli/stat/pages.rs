//! What `stat --listen` answers: the metrics and, if asked to, the heap profile.

use std::sync::Arc;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{ALLOW, CONTENT_TYPE};
use hyper::{Method, Request, Response, StatusCode, http};
use numapool::{Observer, profile};
use tokio::sync::Mutex;
use tokio::task;

use crate::failure::Failure;
use crate::process::{self, Subject};

const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The type and the body of a page, or the status and the words of a refusal.
type Page = Result<(&'static str, Vec<u8>), (StatusCode, String)>;

pub(super) struct Pages {
    subject: Subject,
    observer: Arc<Mutex<Observer>>,
    /// `None` unless profiles are served. They have a turn of their own, so no scrape waits for one.
    profiling: Option<Arc<Mutex<()>>>,
}

/// Runs slow work on another thread, one piece at a time even if its client has gone.
async fn in_turn<State: Send + 'static, T: Send + 'static>(
    state: &Arc<Mutex<State>>,
    work: impl FnOnce(&mut State) -> Result<T, Failure> + Send + 'static,
) -> Result<T, (StatusCode, String)> {
    let mut state = Arc::clone(state).lock_owned().await;
    let outcome = task::spawn_blocking(move || work(&mut state)).await;
    outcome.unwrap_or_else(|error| Err(error.into())).map_err(|failure| match failure {
        Failure::Cannot(why) => (StatusCode::SERVICE_UNAVAILABLE, why),
        Failure::OutputClosed => unreachable!("reading prints nothing"),
    })
}

fn not_found(words: &str) -> (StatusCode, String) {
    (StatusCode::NOT_FOUND, words.to_owned())
}

impl Pages {
    pub(super) fn new(subject: Subject, observer: Observer, has_profile: bool) -> Self {
        Self {
            subject,
            observer: Arc::new(observer.into()),
            profiling: has_profile.then(Arc::default),
        }
    }

    pub(super) fn pid(&self) -> u32 {
        self.subject.pid().expect("`stat` is given a process")
    }

    pub(super) async fn answer<Body>(
        self: Arc<Self>,
        request: Request<Body>,
    ) -> http::Result<Response<Full<Bytes>>> {
        let (request, _) = request.into_parts();
        let page = match request.uri.path() {
            _ if ![Method::GET, Method::HEAD].contains(&request.method) => {
                Err((StatusCode::METHOD_NOT_ALLOWED, "Use GET".to_owned()))
            }
            "/metrics" | "/" => self.metrics().await,
            "/debug/pprof/heap" => self.profile(request.uri.query().unwrap_or("")).await,
            _ => Err(not_found("The figures are at /metrics")),
        };
        let (status, (kind, body)) = match page {
            Ok(page) => (StatusCode::OK, page),
            Err((status, words)) => (status, (TEXT, (words + "\n").into_bytes())),
        };
        let response = Response::builder().status(status).header(ALLOW, "GET, HEAD");
        // `go tool pprof` shows the words of a refusal only if this header is there.
        response.header("X-Go-Pprof", "1").header(CONTENT_TYPE, kind).body(body.into())
    }

    async fn metrics(&self) -> Page {
        let subject = self.subject;
        let snapshot = in_turn(&self.observer, move |observer| subject.read(observer)).await?;
        Ok((TEXT, snapshot.to_prometheus().into_bytes()))
    }

    async fn profile(&self, query: &str) -> Page {
        let off = || not_found("Heap profiles are served only with --pprof");
        let turn = self.profiling.as_ref().ok_or_else(off)?;
        let asked = query.split('&').find_map(|pair| pair.strip_prefix("pid="));
        let is_served = |pid: &u32| match self.subject {
            Subject::Tree(root) => process::tree(root).contains(pid),
            _ => *pid == self.pid(),
        };
        let pid = asked.map_or(Some(self.pid()), |text| text.parse().ok().filter(is_served));
        let pid =
            pid.ok_or_else(|| not_found("Give the process's id, or with --tree a descendant's"))?;
        let profile = in_turn(turn, move |()| Ok(profile::pprof_of_process(pid)?)).await?;
        Ok(("application/octet-stream", profile))
    }
}
