//! One run of a command: its time limit, its retries and its progress.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::StreamExt;
use tokio::time::{Instant, sleep};

use crate::error::Result;
use crate::{Error, Report};

const REQUESTS_AT_ONCE: usize = 16;
const ATTEMPTS: u32 = 6;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SHORTEST_POLL: Duration = Duration::from_millis(200);
/// A wait that is shorter than this is not worth a line.
const QUIET_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum Progress<'a> {
    /// A step has come this far. It starts with `done` at 0, and `total` is 0 if it has no parts.
    Step {
        name: &'a str,
        done: usize,
        total: usize,
    },
    Note(&'a str),
}

pub struct Session {
    pub(crate) runner: String,
    pub(crate) ignores_unreadable_kinds: bool,
    timeout: Duration,
    listener: Box<dyn Fn(Progress) + Send + Sync>,
    requests: AtomicU64,
    has_written_journal: AtomicBool,
}

/// Counts the parts of one step.
pub(crate) struct Step<'a> {
    session: &'a Session,
    name: &'a str,
    done: usize,
    total: usize,
}

/// Paces the polling of something that is awaited.
pub(crate) struct Wait<'a> {
    session: &'a Session,
    start: Instant,
    last_poll: Instant,
    next_note: Duration,
}

impl Session {
    /// `timeout` bounds each wait for controllers.
    pub fn new(timeout: Duration, listener: impl Fn(Progress) + Send + Sync + 'static) -> Result<Self> {
        Ok(Self {
            runner: keelwright_pki::hex(&keelwright_pki::random_bytes::<8>().map_err(Error::refused)?),
            ignores_unreadable_kinds: false,
            timeout,
            listener: Box::new(listener),
            requests: AtomicU64::new(0),
            has_written_journal: AtomicBool::new(false),
        })
    }

    /// Lets a move go on although some kind cannot be searched for dependents.
    #[must_use]
    pub fn ignoring_unreadable_kinds(self, ignores_unreadable_kinds: bool) -> Self {
        Self { ignores_unreadable_kinds, ..self }
    }

    /// Whether this run has written a journal, so that a failure leaves a transfer unfinished.
    pub fn has_written_journal(&self) -> bool {
        self.has_written_journal.load(Relaxed)
    }

    pub(crate) fn set_journal_written(&self) {
        self.has_written_journal.store(true, Relaxed);
    }

    pub(crate) fn count_request(&self) {
        self.requests.fetch_add(1, Relaxed);
    }

    pub(crate) fn step<'a>(&'a self, name: &'a str, total: usize) -> Step<'a> {
        (self.listener)(Progress::Step { name, done: 0, total });
        Step { session: self, name, done: 0, total }
    }

    pub(crate) fn wait(&self) -> Wait<'_> {
        Wait { session: self, start: Instant::now(), last_poll: Instant::now(), next_note: QUIET_WAIT }
    }

    /// Starts over after a failure that may pass, which is as safe as running the command again.
    pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> Result<T> {
        for failures in 0..ATTEMPTS - 1 {
            match attempt().await {
                Err(error) if error.is_transient() => {
                    (self.listener)(Progress::Note(&format!("{error}; trying again")));
                    sleep(FIRST_RETRY * (1 << failures)).await;
                }
                outcome => return outcome,
            }
        }
        attempt().await
    }

    pub(crate) fn with_request_count(&self, report: Report) -> Report {
        Report { requests: self.requests.load(Relaxed), ..report }
    }
}

/// Runs jobs side by side, and returns their results in any order.
pub(crate) async fn concurrently<T>(
    jobs: impl IntoIterator<Item: Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    run(jobs, || {}).await
}

/// After a failure no job starts, and those under way finish: a write that was dropped could land at any time.
async fn run<T>(
    jobs: impl IntoIterator<Item: Future<Output = Result<T>>>,
    mut tick: impl FnMut(),
) -> Result<Vec<T>> {
    let has_failed = AtomicBool::new(false);
    let jobs = jobs.into_iter().take_while(|_| !has_failed.load(Relaxed));
    let results =
        futures::stream::iter(jobs).buffer_unordered(REQUESTS_AT_ONCE).inspect(|result| match result {
            Ok(_) => tick(),
            Err(_) => has_failed.store(true, Relaxed),
        });
    results.collect::<Vec<_>>().await.into_iter().collect()
}

impl Step<'_> {
    /// As [`concurrently`], with each job counted as a part.
    pub(crate) async fn run<T>(
        &mut self,
        jobs: impl IntoIterator<Item: Future<Output = Result<T>>>,
    ) -> Result<Vec<T>> {
        run(jobs, || {
            self.done += 1;
            (self.session.listener)(Progress::Step { name: self.name, done: self.done, total: self.total });
        })
        .await
    }
}

impl Wait<'_> {
    /// It holds at ever longer intervals.
    pub(crate) fn is_overdue(&self) -> bool {
        self.start.elapsed() >= self.next_note
    }

    /// Returns when it is time to look again. The longer a look takes, the rarer they are.
    pub(crate) async fn on(&mut self, blockers: Vec<String>) -> Result<()> {
        let waited = self.start.elapsed();
        if waited >= self.session.timeout {
            return Err(Error::Timeout(blockers));
        }
        if waited >= self.next_note
            && let Some(first) = blockers.first()
        {
            let rest =
                if blockers.len() > 1 { format!(", and {} more", blockers.len() - 1) } else { String::new() };
            (self.session.listener)(Progress::Note(&format!("Waiting: {first}{rest}")));
            self.next_note = waited * 2;
        }
        sleep(SHORTEST_POLL.max(self.last_poll.elapsed()).max(waited / 8)).await;
        self.last_poll = Instant::now();
        Ok(())
    }
}
