//! How far a node's bootstrap got, from the `state` file that `run.sh` keeps.

use keelwright_client::redaction::log_tail;

/// What `timeout` exits with after its first signal, and after its last.
const TIMED_OUT: [&str; 2] = ["124", "137"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Outcome {
    #[default]
    NotStarted,
    Running,
    Succeeded,
    /// The container was restarted while the bootstrap ran.
    Interrupted,
    /// `output` is the end of the log, without tokens and keys.
    Failed {
        timed_out: bool,
        output: String,
    },
}

impl Outcome {
    /// `container_start` is when the container last started, as it was passed to `run.sh`.
    pub(crate) fn read(state: Option<&str>, container_start: &str) -> Self {
        let Some(state) = state else { return Self::NotStarted };
        let (first, log) = state.split_once('\n').unwrap_or_default();
        match first.split(' ').collect::<Vec<_>>()[..] {
            ["v1", "exited", "0"] => Self::Succeeded,
            ["v1", "exited", status] => {
                Self::Failed { timed_out: TIMED_OUT.contains(&status), output: log_tail(log) }
            }
            ["v1", "started", start] if start != container_start => Self::Interrupted,
            _ => Self::Running,
        }
    }
}
