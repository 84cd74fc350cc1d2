//! The shell scripts that do what the modules say.

use std::fmt::Write;

use shell_words::quote;

use crate::modules::{CloudConfig, Command, File};

impl CloudConfig {
    /// The files to put into one folder, by name. `sh` must then run `bootcmd`, `write_files` and `runcmd`.
    pub fn into_scripts(self) -> Vec<(String, Vec<u8>)> {
        let scripts = [
            ("bootcmd", command_script("bootcmd", &self.boot_commands)),
            ("write_files", file_script(&self.files)),
            ("runcmd", command_script("runcmd", &self.run_commands)),
        ];
        let contents =
            self.files.into_iter().enumerate().map(|(index, file)| (format!("files/{index}"), file.content));
        scripts.into_iter().map(|(name, text)| (name.to_owned(), text.into())).chain(contents).collect()
    }
}

/// The commands share one shell, as under cloud-init, but the first that fails ends the bootstrap:
/// its output is then the end of the log.
fn command_script(module: &str, commands: &[Command]) -> String {
    let mut script = format!(
        "keelwright_check() {{ [ $1 = 0 ] || {{ echo \"{module} command $2 exited with status $1\"; exit 1; }}; }}\n"
    );
    for (number, command) in (1..).zip(commands) {
        let line = match command {
            Command::Shell(line) => line.clone(),
            Command::Words(words) => shell_words::join(words),
        };
        let _ = writeln!(script, "{line}\nkeelwright_check $? {number}");
    }
    script
}

fn file_script(files: &[File]) -> String {
    let mut script = String::from("set -e\n");
    for (index, file) in files.iter().enumerate() {
        let redirect = if file.append { ">>" } else { ">" };
        let _ = writeln!(
            script,
            "path={}\nmkdir -p \"${{path%/*}}/\"\n(umask 077 && cat \"${{0%/*}}/files/{index}\" {redirect}\"$path\")\n\
             chown -- {} \"$path\"\nchmod {:o} \"$path\"",
            quote(&file.path),
            quote(&file.owner),
            file.mode,
        );
    }
    script
}
