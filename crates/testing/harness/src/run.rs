//! Running a program and judging how it ends.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::process::{Command, Output, Stdio};

use serde_json::Value;

/// A command that runs when one of the methods that take its result is called.
#[must_use]
pub struct Run(pub Command);

impl Run {
    /// `arguments` is split at white space. Give any that may contain some to [`Self::arg`].
    pub fn new(program: impl AsRef<OsStr>, arguments: &str) -> Self {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).stdin(Stdio::null());
        Self(command)
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn stdin(mut self, text: &str) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file.rewind().unwrap();
        self.0.stdin(file);
        self
    }

    pub fn output(&mut self) -> Output {
        self.0.output().unwrap()
    }

    /// For conditions to wait for.
    pub fn succeeds(mut self) -> bool {
        self.output().status.success()
    }

    /// Asserts success, and returns stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits_with(0).0
    }

    /// Asserts success, and parses stdout.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts status 1, and that stderr contains each of `parts`.
    #[track_caller]
    pub fn fails_with(self, parts: &[&str]) {
        let stderr = self.exits_with(1).1;
        for part in parts {
            assert!(stderr.contains(part), "expected {part:?} in:\n{stderr}");
        }
    }

    /// Asserts the status, and returns stdout and stderr.
    #[track_caller]
    pub fn exits_with(mut self, status: i32) -> (String, String) {
        let output = self.output();
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text).into());
        assert_eq!(output.status.code(), Some(status), "{:?}\n{stdout}{stderr}", self.0);
        (stdout, stderr)
    }
}
