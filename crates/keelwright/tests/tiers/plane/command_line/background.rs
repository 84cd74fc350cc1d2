//! Commands that a test watches while they run.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Stdio};

use keelwright_harness::Run;
use rustix::process::{Pid, Signal, kill_process};

/// A command that is left running. It is killed if the test fails first.
pub(super) struct Background {
    child: Child,
    stderr: Lines<BufReader<ChildStderr>>,
}

impl Background {
    pub(super) fn start(mut command: Run) -> Self {
        let mut child = command.0.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        Self { stderr: BufReader::new(child.stderr.take().unwrap()).lines(), child }
    }

    #[track_caller]
    pub(super) fn wait_for_line(&mut self, part: &str) {
        assert!(self.stderr.any(|line| line.unwrap().contains(part)), "it ended without saying {part:?}");
    }

    #[track_caller]
    pub(super) fn interrupt(mut self, remedy: &str) {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        self.wait_for_line(remedy);
        self.ends_with(1);
    }

    #[track_caller]
    pub(super) fn ends_with(mut self, status: i32) {
        let rest = Vec::from_iter(self.stderr.by_ref().map(Result::unwrap));
        assert_eq!(self.child.wait().unwrap().code(), Some(status), "{}", rest.join("\n"));
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
