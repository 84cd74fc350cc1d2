//! The steps that change a host. Each has a serial number there, runs at most once, and leaves a record.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use jiff::{SignedDuration, Timestamp};
use keelwright_contract::in_place::Request;

const FIRST_RETRY: SignedDuration = SignedDuration::from_mins(1);
const SLOWEST_RETRY: SignedDuration = SignedDuration::from_mins(30);
/// Nothing tells us when a step ends.
const POLL: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Bootstrap,
    Update(Request),
    Clean,
    /// Of a later release.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// Its files are there, and it was never started.
    Pending,
    Running,
    Succeeded,
    Failed,
    /// The host went down while it ran.
    Interrupted,
}

/// What a host knows of a step.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub serial: u32,
    pub task: Task,
    /// How many steps with this task have run in a row, including this one.
    pub attempt: u32,
    pub state: State,
    /// Since it began, or ended.
    pub age: SignedDuration,
    /// The end of its output, unless it succeeded.
    pub output: String,
}

/// A step to start.
#[derive(Clone, PartialEq)]
pub struct Step {
    pub serial: u32,
    pub task: Task,
    pub attempt: u32,
    pub settings: Settings,
    /// The scripts and files of the bootstrap data, by name.
    pub bootstrap: Vec<(String, Vec<u8>)>,
}

/// The variables of a step's script.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub version: String,
    /// The names and digests of the uploads to install.
    pub files: Vec<(&'static str, String)>,
    pub image_repository: Option<String>,
    /// kubeadm's folder of patches.
    pub patches: Option<String>,
    pub node_name: String,
    pub node_address: Option<IpAddr>,
    /// Whether the bootstrap data runs `kubeadm init`.
    pub starts_cluster: bool,
    /// The address that this host is to take its turn at holding, and its API server's port.
    pub virtual_ip: Option<(Ipv4Addr, i32)>,
    /// The cluster's pod range, if we are to route it.
    pub pod_range: Option<String>,
    /// The paths that the bootstrap data writes.
    pub written_files: Vec<String>,
}

/// What to do about a task that may be repeated.
pub(crate) enum Next<'a> {
    Done,
    Start {
        serial: u32,
        attempt: u32,
    },
    /// Look again at this time.
    Running(Timestamp),
    Failed {
        record: &'a Record,
        retry_at: Timestamp,
    },
}

/// Only cleaning cuts another task's step short.
pub(crate) fn next<'a>(task: &Task, latest: Option<&'a Record>, now: Timestamp) -> Next<'a> {
    let after = |delay| now.saturating_add(delay).unwrap_or(now);
    let Some(record) = latest else { return Next::Start { serial: 1, attempt: 1 } };
    let again = |attempt| Next::Start { serial: record.serial.saturating_add(1), attempt };
    match (record.task == *task, record.state) {
        (false, State::Running) if *task == Task::Clean => again(1),
        (_, State::Running) => Next::Running(after(POLL)),
        (false, _) => again(1),
        (true, State::Succeeded) => Next::Done,
        (true, State::Pending) => Next::Start { serial: record.serial, attempt: record.attempt },
        (true, State::Failed | State::Interrupted) => {
            let delay = SLOWEST_RETRY.min(FIRST_RETRY * (1 << record.attempt.saturating_sub(1).min(10)));
            if record.age >= delay {
                again(record.attempt.saturating_add(1))
            } else {
                Next::Failed { record, retry_at: after(delay - record.age) }
            }
        }
    }
}

impl Record {
    /// From the serial, the state or exit status, the age in seconds, the attempt and the task.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let [serial, state, age, attempt, task] = text.splitn(5, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let task = match task {
            "bootstrap" => Task::Bootstrap,
            "clean" => Task::Clean,
            _ => task.strip_prefix("update ").and_then(Request::parse).map_or(Task::Unknown, Task::Update),
        };
        let state = match state {
            "pending" => State::Pending,
            "running" => State::Running,
            "interrupted" => State::Interrupted,
            "0" => State::Succeeded,
            _ => State::Failed,
        };
        // It is negative if the host's clock has been set back.
        let age = SignedDuration::from_secs(age.parse::<u32>().unwrap_or(u32::MAX).into());
        Some(Self {
            serial: serial.parse().ok()?,
            task,
            attempt: attempt.parse().ok()?,
            state,
            age,
            output: String::new(),
        })
    }

    /// Completes a sentence such as "The update ...".
    pub(crate) fn failure(&self) -> String {
        match self.state {
            State::Interrupted => "was cut short, as by a restart of the host".to_owned(),
            _ => format!("failed. Its output ends:\n{}", self.output),
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bootstrap => f.write_str("bootstrap"),
            Self::Update(request) => write!(f, "update {request}"),
            Self::Clean => f.write_str("clean"),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_started_once_and_a_failed_one_is_repeated_ever_later() {
        let update = Task::Update(Request::parse("v1.34.3/0f").unwrap());
        for (task, record, expected) in [
            (&update, "", "start 1 1"),
            (&update, "4 pending 0 2 update v1.34.3/0f", "start 4 2"),
            (&update, "4 running 0 1 update v1.34.3/0f", "running"),
            (&update, "4 0 0 1 update v1.34.3/0f", "done"),
            (&update, "4 0 0 1 update v1.34.3/ff", "start 5 1"),
            (&update, "4 running 0 1 update v1.34.3/ff", "running"),
            (&update, "4 1 20 1 update v1.34.3/0f", "retry in 40"),
            (&update, "4 interrupted 60 1 update v1.34.3/0f", "start 5 2"),
            (&update, "4 1 60 3 update v1.34.3/0f", "retry in 180"),
            (&update, "4 1 0 99 update v1.34.3/0f", "retry in 1800"),
            (&Task::Clean, "1 running 0 1 bootstrap", "start 2 1"),
        ] {
            let found = match next(task, Record::parse(record).as_ref(), Timestamp::UNIX_EPOCH) {
                Next::Done => "done".to_owned(),
                Next::Start { serial, attempt } => format!("start {serial} {attempt}"),
                Next::Running(_) => "running".to_owned(),
                Next::Failed { retry_at, .. } => format!("retry in {}", retry_at.as_second()),
            };
            assert_eq!(found, expected, "{record}");
        }
    }
}
