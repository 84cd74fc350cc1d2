//! How far a node's bootstrap got, from the `state` file that `run.sh` keeps.

use std::sync::LazyLock;

use regex::Regex;

/// What `timeout` exits with after its first signal, and after its last.
const TIMED_OUT: [&str; 2] = ["124", "137"];
const TAIL_LINES: usize = 15;
const LINE_CHARACTERS: usize = 400;

/// In order: a PEM block, also one cut short at its start; a bootstrap token; a JSON web token;
/// a long run of base64 or hex digits, such as a certificate key.
static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?x) -----BEGIN[\s\S]*?(-----END[A-Z\ ]*-----|\z) | ([A-Za-z0-9+/=]+\s+)+-----END[A-Z\ ]*-----
        | [a-z0-9]{6}\.[a-z0-9]{16}(?-u:\b) | eyJ[A-Za-z0-9_.-]{20,} | [A-Za-z0-9+/]{60,}=*",
    )
    .expect("the pattern is constant")
});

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
                Self::Failed { timed_out: TIMED_OUT.contains(&status), output: tail(log) }
            }
            ["v1", "started", start] if start != container_start => Self::Interrupted,
            _ => Self::Running,
        }
    }
}

/// The last lines of a program's output, fit for a condition.
pub(crate) fn tail(log: &str) -> String {
    let log = SECRET.replace_all(log, "[redacted]");
    let clean =
        |line: &str| line.chars().filter(|c| !c.is_control()).take(LINE_CHARACTERS).collect::<String>();
    let mut lines: Vec<_> =
        log.lines().rev().map(clean).filter(|line| !line.trim().is_empty()).take(TAIL_LINES).collect();
    lines.reverse();
    lines.join("\n")
}
