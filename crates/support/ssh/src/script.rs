//! How a script reaches bash. It travels on standard input, so neither it nor its arguments meet the user's login
//! shell, sudo's log or the list of processes.

use base64::prelude::{BASE64_STANDARD, Engine};

/// Whatever a login prints comes before this line.
const MARKER: &str = "keelwright-script-begins\n";

/// Whom a script runs as.
#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Root,
    LoggedIn,
}

/// A bash script. It sees `SSH_CONNECTION`, also under sudo.
pub struct Script<'a> {
    pub user: User,
    pub text: &'a str,
    pub arguments: &'a [&'a str],
}

impl Script<'_> {
    pub(crate) fn needs_sudo(&self, login_user: &str) -> bool {
        self.user == User::Root && login_user != "root"
    }

    pub(crate) fn command(&self, login_user: &str) -> String {
        let sudo = if self.needs_sudo(login_user) { "sudo -n " } else { "" };
        format!(
            r#"{sudo}bash -c 'SSH_CONNECTION=$1; read -r s && eval "$(echo $s | base64 -d)"' keelwright "$SSH_CONNECTION""#
        )
    }

    /// The first line of standard input. The rest is the script's own.
    pub(crate) fn first_line(&self) -> String {
        let text = format!("echo {MARKER}set -- {}\n{}", shell_words::join(self.arguments), self.text);
        format!("{}\n", BASE64_STANDARD.encode(text))
    }
}

/// What the script itself has printed. `None` if it never began.
pub(crate) fn own_output(stdout: &str) -> Option<&str> {
    stdout.split_once(MARKER).map(|(_, own)| own)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn arguments_and_input_arrive_as_text() {
        let awkward = "it's \"$(false)\" `false`\n\\ * é\n";
        let script =
            Script { user: User::Root, text: r#"printf '<%s>' "$@"; cat"#, arguments: &[awkward, ""] };
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("echo banner; {}", script.command("root"))]);
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        write!(shell.stdin.take().unwrap(), "{}{awkward}", script.first_line()).unwrap();
        let stdout = String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(own_output(&stdout).unwrap(), format!("<{awkward}><>{awkward}"));
    }
}
