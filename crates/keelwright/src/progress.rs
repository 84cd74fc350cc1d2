//! Following clusters until they are as wanted: a live tree on a terminal, plain lines elsewhere.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use keelwright_object::Key;
use tokio::signal::unix::{SignalKind, signal};

use crate::management::{Snapshot, Watcher};
use crate::output;
use crate::tree::{self, Layout, Row, Tree};

/// The most lines of a live display, which must fit on the screen to be redrawn.
const LIVE_LINES: usize = 20;
/// How often a live display's clock advances.
const TICK: Duration = Duration::from_secs(1);

/// The end of a wait that may have several stages.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    started: Instant,
    timeout: Duration,
}

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        Self { started: Instant::now(), timeout }
    }

    pub(crate) async fn passed(self) {
        tokio::time::sleep(self.timeout.saturating_sub(self.started.elapsed())).await;
    }
}

impl fmt::Display for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timed out after {:?}", self.timeout)
    }
}

/// Shows `clusters` until `is_done`, and returns their trees. `remedy` ends the error after a timeout.
pub(crate) async fn follow(
    watcher: &mut Watcher,
    clusters: &[Key],
    deadline: Deadline,
    remedy: &str,
    mut is_done: impl AsyncFnMut(&Snapshot, &[Tree]) -> Result<bool>,
) -> Result<Vec<Tree>> {
    let mut display = Display::default();
    let mut simulated = HashSet::new();
    let started = deadline.started;
    let mut passed = std::pin::pin!(deadline.passed());
    loop {
        let mut trees = tree::build(watcher.snapshot(), clusters);
        // Only the infrastructure tells that a cluster is simulated, and it is deleted before the Cluster.
        simulated.extend(trees.iter().filter(|tree| tree.simulated).map(Tree::key));
        trees.iter_mut().for_each(|tree| tree.simulated = simulated.contains(&tree.key()));
        display.show(&trees, started.elapsed());
        if is_done(watcher.snapshot(), &trees).await? {
            return Ok(trees);
        }
        let mut changed = std::pin::pin!(watcher.changed());
        loop {
            tokio::select! {
                biased;
                () = &mut passed => {
                    let waiting = trees.iter().filter(|tree| !tree.settled).map(|tree| tree::waiting_summary(tree) + "\n");
                    bail!("{deadline}\n{}{remedy}", waiting.collect::<String>());
                }
                () = &mut changed => break,
                () = tokio::time::sleep(TICK) => display.show(&trees, started.elapsed()),
            }
        }
    }
}

/// Runs `work` until it ends, or until Ctrl-C or SIGTERM, which fail with `remedy`.
pub(crate) async fn interruptible<T>(remedy: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    // Ctrl-C also ends child processes, and their failure must not be reported in its place.
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        result = work => return result,
    }
    Err(anyhow!("interrupted\n{remedy}"))
}

#[derive(Default)]
struct Display {
    /// One for each line on the terminal. They vanish when dropped.
    lines: Vec<ProgressBar>,
    /// What was last logged of each object.
    logged: HashMap<(String, String), String>,
}

impl Display {
    fn show(&mut self, trees: &[Tree], elapsed: Duration) {
        if keelwright_downloads::bars().is_hidden() {
            self.log(trees, elapsed);
        } else {
            self.draw(trees, elapsed);
        }
    }

    fn log(&mut self, trees: &[Tree], elapsed: Duration) {
        for tree in trees {
            for row in Layout::default().rows(tree) {
                let summary = row.summary(false);
                let last = self.logged.insert((tree.namespace.clone(), row.name.clone()), summary.clone());
                if last.as_ref() != Some(&summary) {
                    output::note(format_args!("[{:>3}s] {}: {summary}", elapsed.as_secs(), row.name));
                }
            }
        }
    }

    fn draw(&mut self, trees: &[Tree], elapsed: Duration) {
        let unsettled = trees.iter().filter(|tree| !tree.settled);
        let rows: Vec<_> = unsettled.flat_map(|tree| Layout::grouped().rows(tree)).take(LIVE_LINES).collect();
        let mut text = Row::outline(&rows, output::colour_is_allowed());
        text.push(format!("{}s so far; Ctrl-C is safe", elapsed.as_secs()));

        let style =
            ProgressStyle::with_template("{wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let new_line =
            || ProgressBar::new_spinner().with_style(style.clone()).with_finish(ProgressFinish::AndClear);
        self.lines.resize_with(text.len(), || keelwright_downloads::bars().add(new_line()));
        self.lines.iter().zip(text).for_each(|(line, text)| line.set_message(text));
        // Drawing is rate-limited, so the last of these messages might otherwise wait for the next change.
        if let Some(line) = self.lines.last() {
            line.force_draw();
        }
    }
}
