//! Processes that may not be our children, and whose pid may have gone to someone else.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::POLL;
use crate::error::{Error, Result};

/// A killed process can linger while the kernel finishes its writes.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// Within one boot, a pid and a start time name one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    started: u64,
}

impl Process {
    /// The live process that has this pid now.
    pub(crate) fn find(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // Numbered as in proc_pid_stat(5). Field 2 is the name in brackets, which may hold anything.
        let field = |number: usize| stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3);
        let (state, threads, started) = (field(3)?, field(20)?, field(22)?.parse().ok()?);
        // The main thread can be a zombie while others still hold the ports and files.
        let has_ended = matches!(state, "Z" | "X") && matches!(threads, "0" | "1");
        (!has_ended).then_some(Self { pid, started })
    }

    pub(crate) fn is_alive(self) -> bool {
        Self::find(self.pid) == Some(self)
    }

    pub(crate) fn signal(self, signal: Signal) {
        if self.is_alive()
            && let Some(pid) = self.pid.try_into().ok().and_then(Pid::from_raw)
        {
            // It may have ended just now; callers look at the effect.
            let _ = kill_process(pid, signal);
        }
    }

    /// Asks the process to end, and kills it after `grace`.
    pub(crate) async fn stop(self, grace: Duration) -> Result<()> {
        for (signal, limit) in [(Signal::TERM, grace), (Signal::KILL, KILL_TIMEOUT)] {
            self.signal(signal);
            let ended = async {
                while self.is_alive() {
                    sleep(POLL).await;
                }
            };
            if timeout(limit, ended).await.is_ok() {
                return Ok(());
            }
        }
        Err(Error::Unstoppable(self.pid))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::io::Read;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Command, Stdio};

    use super::*;

    /// A shell that has run `prelude`, and ends with status 0 when it is waited for.
    pub(crate) fn idle_shell(prelude: &str) -> (Child, Process) {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{prelude}; echo; read line; exit 0")]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let process = Process::find(child.id()).unwrap();
        (child, process)
    }

    #[tokio::test]
    async fn a_process_that_ignores_the_request_to_end_is_killed() {
        for (prelude, signal) in [("true", Signal::TERM), ("trap '' TERM", Signal::KILL)] {
            let (mut child, process) = idle_shell(prelude);
            process.stop(POLL).await.unwrap();
            assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        }
    }

    #[tokio::test]
    async fn a_process_that_inherited_the_pid_is_left_alone() {
        let (mut child, process) = idle_shell("true");
        Process { started: process.started - 1, ..process }.stop(POLL).await.unwrap();
        assert!(child.wait().unwrap().success());
    }

    #[test]
    fn a_name_that_looks_like_more_fields_does_not_confuse() {
        let (mut child, process) = idle_shell("printf ') Z 1 (' > /proc/$$/comm");
        assert!(process.started >= Process::find(std::process::id()).unwrap().started);
        child.wait().unwrap();
        assert!(!process.is_alive());
    }
}
