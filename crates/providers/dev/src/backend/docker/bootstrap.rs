//! Turns cloud-init data into scripts that run inside a node container, and reads how they ended.

mod cloud_config;
mod jinja;
mod kubeadm;
mod outcome;
#[cfg(test)]
mod tests;

use std::fmt::{self, Write};

use keelwright_node_image::Tree;

use self::cloud_config::{CloudConfig, Command, File};
pub(super) use self::outcome::Outcome;

/// Where the scripts, their log and their outcome are, on the container's volume.
pub(super) const FOLDER: &str = "/var/lib/keelwright/bootstrap";

/// What bootstrap data may ask about its node.
pub(super) struct Instance<'a> {
    pub(super) hostname: &'a str,
    pub(super) id: &'a str,
    pub(super) address: std::net::Ipv4Addr,
    pub(super) provider_id: &'a str,
    /// Whether the image is one of kind's, whose kubelet runs under systemd.
    pub(super) systemd: bool,
}

/// Why bootstrap data cannot be run. It never quotes the data, which holds keys.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("it is not cloud-config text, the only format that Docker nodes run")]
    Format,
    #[error("{0}")]
    Yaml(#[from] keelwright_manifest::yaml::Error),
    #[error("its {0} is not in the form that cloud-init documents")]
    Module(&'static str),
    #[error("the file {path} {fault}")]
    File { path: String, fault: FileError },
}

/// What is wrong with an entry of `write_files`.
#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("has an encoding other than base64, gzip or gzip+base64")]
    Encoding,
    #[error("has permissions that are not octal, as 0644 is")]
    Permissions,
    #[error("is not valid base64")]
    Base64,
    #[error("is not valid gzip")]
    Gzip,
    #[error("takes the files over {mebibytes} MiB when unpacked")]
    TooLarge { mebibytes: usize },
    #[error("is not a kubeadm v1beta4 configuration")]
    KubeadmConfig,
}

#[derive(Clone)]
pub(crate) struct Scripts {
    /// To be unpacked at the container's root.
    pub(super) files: Tree,
    /// The parts of the data that have no effect in a container.
    pub(super) skipped: Vec<String>,
}

impl fmt::Debug for Scripts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scripts").finish_non_exhaustive()
    }
}

pub(super) fn scripts(data: &[u8], instance: &Instance) -> Result<Scripts, Error> {
    let text = str::from_utf8(data).map_err(|_| Error::Format)?;
    let (text, unrendered) = jinja::render(text, instance);
    let mut config = CloudConfig::parse(&text)?;
    for file in &mut config.files {
        kubeadm::fit_to_container(file, instance)?;
    }

    let mut files = Tree::default();
    let mut add = |name: &str, content: Vec<u8>| files.file(format!("{FOLDER}/{name}"), 0o600, content);
    add("run.sh", include_bytes!("bootstrap/run.sh").to_vec());
    add("bootcmd", command_script("bootcmd", &config.boot_commands).into());
    add("write_files", file_script(&config.files).into());
    add("runcmd", command_script("runcmd", &config.run_commands).into());
    for (index, file) in config.files.into_iter().enumerate() {
        add(&format!("files/{index}"), file.content);
    }
    files.folder(FOLDER, 0o700);

    let mut skipped = config.other_modules;
    skipped.extend(unrendered.map(|line| format!("the Jinja expression on line {line}")));
    Ok(Scripts { files, skipped })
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
            Command::Words(words) => words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "),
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

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
