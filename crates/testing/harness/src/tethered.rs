//! Processes that end with the test, even if that is killed.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use crate::{Run, wait_for_value};

/// Prints the program's process id, and sends it the signal that it reads: SIGKILL once its stdin closes.
const TETHER: &str = r#""$@" >/dev/null & echo $!; read -r signal; kill -"${signal:-KILL}" $!; wait $!"#;

pub struct Tethered {
    command: Command,
    shell: Child,
    pid: u32,
}

impl Tethered {
    /// The program gets no environment but what `program` sets.
    pub(crate) fn start(program: &Run, log: File) -> Self {
        let mut command = Run::new("/bin/sh", "-c").arg(TETHER).arg("tether").0;
        command.arg(program.0.get_program()).args(program.0.get_args());
        command.env_clear().envs(program.0.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).process_group(0);
        let (shell, pid) = spawn(&mut command);
        Self { command, shell, pid }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn terminate(&mut self) {
        writeln!(self.shell.stdin.as_ref().unwrap(), "TERM").unwrap();
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        wait_for_value("a process to exit", || self.shell.try_wait().unwrap())
    }

    pub fn restart(&mut self) {
        self.terminate();
        self.exit_status();
        (self.shell, self.pid) = spawn(&mut self.command);
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        // Waiting closes its stdin.
        let _ = self.shell.wait();
    }
}

fn spawn(command: &mut Command) -> (Child, u32) {
    let (mut shell, mut line) = (command.spawn().unwrap(), String::new());
    BufReader::new(shell.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (shell, line.trim().parse().unwrap())
}
