//! The Ignition document.
//!
//! It follows version 2.3 of the specification, as Cluster API's own does: infrastructure providers that read
//! or edit the data expect that version. Flatcar converts it to 3.x when it boots.

mod container_linux;
mod merge;
mod mounts;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_api::bootstrap::{Encoding, File, Filesystem, KubeadmConfigSpec, Ntp, Partition, User};
use keelwright_api::meta::Condition;
use keelwright_engine::Wait;
use serde_json::{Value, json};

use super::render::{SENTINEL, SENTINEL_DIRECTORY, compact, invalid, mode, sudo_rule, with_final_newline};
use crate::key_pairs::root_file;

const VERSION: &str = "2.3.0";
const DATA_URL: &str = "data:;base64,";

// Manifests edit the configuration and extend the unit, so these names are part of the API.
pub(super) const KUBEADM_CONFIG: &str = "/etc/kubeadm.yml";
const SCRIPT: &str = "/etc/kubeadm.sh";
const UNIT: &str = "kubeadm.service";

const FILESYSTEM_TYPES: [&str; 5] = ["btrfs", "ext4", "swap", "vfat", "xfs"];

pub(super) const CONFIG_UNDERSTOOD: &str = "AdditionalConfigUnderstood";

/// Files and passwords that `spec` does not have inline count as empty.
pub(super) fn document(spec: &KubeadmConfigSpec, kubeadm_command: &str) -> Result<Value, Wait> {
    let mut files: Vec<_> = sudoers(&spec.users).into_iter().chain(password_logins(&spec.users)).collect();
    files.extend(ntp_servers(&spec.ntp)?);
    files.extend(spec.files.iter().cloned());
    files.push(script(spec, kubeadm_command));

    let mut units = vec![kubeadm_unit()];
    units.extend(uses_ntp(&spec.ntp).map(|enabled| json!({ "name": "ntpd.service", "enabled": enabled })));
    units.extend(mounts::units(spec)?);

    let generated = json!({
        "ignition": { "version": VERSION },
        "passwd": compact(json!({ "users": each(&spec.users, user)? })),
        "storage": compact(json!({
            "disks": each(&spec.disk_setup.partitions, disk)?,
            "filesystems": each(&spec.disk_setup.filesystems, filesystem)?,
            "files": each(&files, |_, each| file(each))?,
        })),
        "systemd": { "units": units },
    });
    let additional = container_linux::translate(&spec.ignition.container_linux_config)?.config;
    Ok(compact(merge::merge(generated, additional)))
}

/// Names the keys of `additionalConfig` that have no effect, if there are any.
pub(super) fn unknown_keys(spec: &KubeadmConfigSpec) -> Option<Condition> {
    let message = container_linux::translate(&spec.ignition.container_linux_config).ok()?.unknown_keys?;
    Some(Condition::new(CONFIG_UNDERSTOOD, false, "UnknownKeys").with_message(message))
}

fn each<T>(items: &[T], convert: impl Fn(usize, &T) -> Result<Value, Wait>) -> Result<Vec<Value>, Wait> {
    items.iter().enumerate().map(|(index, item)| convert(index, item)).collect()
}

fn take(object: &mut Value, key: &str) -> Option<Value> {
    object.as_object_mut()?.remove(key)
}

fn kubeadm_unit() -> Value {
    let contents = format!(
        "[Unit]\nDescription=Run kubeadm until it has succeeded once\nConditionPathExists={KUBEADM_CONFIG}\n\
         After=network.target\n\n[Service]\nType=oneshot\nExecStart=/bin/bash {SCRIPT}\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    json!({ "name": UNIT, "enabled": true, "contents": contents })
}

/// All commands share one shell, so that what one exports reaches the next.
fn script(spec: &KubeadmConfigSpec, kubeadm_command: &str) -> File {
    let kubeadm = format!(
        "{kubeadm_command}\nmkdir -p {SENTINEL_DIRECTORY}\necho success > {SENTINEL}\nmv {KUBEADM_CONFIG} /tmp/"
    );
    let commands = spec.pre_kubeadm_commands.iter().chain([&kubeadm]).chain(&spec.post_kubeadm_commands);
    let lines: String = commands.flat_map(|command| [command.as_str(), "\n"]).collect();
    // Encoded, so that the commands keep their line ends.
    let content = BASE64_STANDARD.encode(format!("#!/bin/bash\nset -e\n{lines}"));
    File { encoding: Some(Encoding::Base64), ..root_file(SCRIPT, "0700", content) }
}

fn file(file: &File) -> Result<Value, Wait> {
    let subject = format!("The file {}", file.path);
    require_absolute(&subject, &file.path)?;
    let text = file.content.as_deref().unwrap_or_default();
    let source = if file.encoding == Some(Encoding::Base64) {
        let bytes = BASE64_STANDARD.decode(String::from_iter(text.split_whitespace()));
        data_url(
            &bytes
                .map_err(|_| invalid(&subject, "has the encoding base64, but its content is not base64"))?,
        )
    } else {
        data_url(with_final_newline(text).as_bytes())
    };
    let owner = file.owner.as_deref().unwrap_or_default();
    let (user, group) = owner.split_once(':').unwrap_or((owner, ""));
    let account = |name: &str| match name.parse::<u32>() {
        Ok(id) => json!({ "id": id }),
        Err(_) => json!((!name.is_empty()).then(|| json!({ "name": name }))),
    };
    Ok(compact(json!({
        "filesystem": "root",
        "path": file.path,
        "mode": mode(file)?,
        "user": account(user.trim()),
        "group": account(group.trim()),
        "append": file.append.filter(|append| *append),
        "contents": { "source": source },
    })))
}

fn data_url(bytes: &[u8]) -> String {
    format!("{DATA_URL}{}", BASE64_STANDARD.encode(bytes))
}

fn user(index: usize, user: &User) -> Result<Value, Wait> {
    require_word(&format!("users[{index}].name"), &user.name)?;
    let groups = user.groups.iter().flat_map(|groups| groups.split(',')).map(str::trim);
    // As with `passwd --lock`, no password matches a hash behind an exclamation mark.
    let lock = if user.lock_password == Some(true) { "!" } else { "" };
    Ok(compact(json!({
        "name": user.name,
        "gecos": user.gecos,
        "groups": groups.filter(|group| !group.is_empty()).collect::<Vec<_>>(),
        "homeDir": user.home_dir,
        "shell": user.shell,
        "passwordHash": user.passwd.as_ref().map(|hash| format!("{lock}{hash}")),
        "primaryGroup": user.primary_group,
        "sshAuthorizedKeys": user.ssh_authorized_keys,
    })))
}

/// One file for all users, because sudo skips a file that is named after a user with a dot.
fn sudoers(users: &[User]) -> Option<File> {
    let rules: String =
        users.iter().filter_map(|user| Some(format!("{} {}\n", user.name, sudo_rule(user)?))).collect();
    (!rules.is_empty()).then(|| root_file("/etc/sudoers.d/cluster-api", "0440", rules))
}

fn password_logins(users: &[User]) -> Option<File> {
    let unlocked = users.iter().filter(|user| user.lock_password == Some(false));
    let names = unlocked.map(|user| user.name.as_str()).collect::<Vec<_>>().join(",");
    let content = format!("Match User {names}\n  PasswordAuthentication yes\n");
    (!names.is_empty()).then(|| root_file("/etc/ssh/sshd_config.d/90-cluster-api.conf", "0600", content))
}

/// As in cloud-init, naming servers is enough to turn NTP on.
fn uses_ntp(ntp: &Ntp) -> Option<bool> {
    ntp.enabled.or((!ntp.servers.is_empty()).then_some(true))
}

fn ntp_servers(ntp: &Ntp) -> Result<Option<File>, Wait> {
    if uses_ntp(ntp) != Some(true) || ntp.servers.is_empty() {
        return Ok(None);
    }
    let mut content = String::new();
    for (index, server) in ntp.servers.iter().enumerate() {
        // Options such as `iburst` may follow the name, but no further line.
        if server.contains(char::is_control) {
            return Err(invalid(&format!("ntp.servers[{index}]"), "must be one line"));
        }
        content.extend(["server ", server, "\n"]);
    }
    content.push_str(
        "restrict default kod limited nomodify nopeer noquery notrap\nrestrict 127.0.0.1\nrestrict ::1\n",
    );
    Ok(Some(root_file("/etc/ntp.conf", "0644", content)))
}

fn disk(index: usize, disk: &Partition) -> Result<Value, Wait> {
    require_absolute(&format!("diskSetup.partitions[{index}].device"), &disk.device)?;
    // A partition without a size takes all the room.
    let partitions = (disk.layout == Some(true)).then(|| json!([{ "number": 1 }]));
    Ok(compact(json!({ "device": disk.device, "wipeTable": disk.overwrite, "partitions": partitions })))
}

fn filesystem(index: usize, filesystem: &Filesystem) -> Result<Value, Wait> {
    let field = format!("diskSetup.filesystems[{index}]");
    require_absolute(&format!("{field}.device"), &filesystem.device)?;
    if !FILESYSTEM_TYPES.contains(&filesystem.filesystem.as_str()) {
        let cause = format!("must be one of {} for Ignition", FILESYSTEM_TYPES.join(", "));
        return Err(invalid(&format!("{field}.filesystem"), &cause));
    }
    // `additionalConfig` can put files there by this name. Named `root`, it would get all the others.
    let name = filesystem.label.clone().filter(|label| label != "root");
    let mount = compact(json!({
        "device": filesystem.device,
        "format": filesystem.filesystem,
        "label": filesystem.label,
        "wipeFilesystem": filesystem.overwrite,
        "options": filesystem.extra_opts,
    }));
    Ok(json!({ "name": name.unwrap_or_else(|| format!("filesystem-{index}")), "mount": mount }))
}

fn require_absolute(subject: &str, path: &str) -> Result<(), Wait> {
    if path.starts_with('/') { Ok(()) } else { Err(invalid(subject, "needs an absolute path for Ignition")) }
}

/// For text that goes into a configuration file which has no way to quote it.
fn require_word(field: &str, text: &str) -> Result<(), Wait> {
    if text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\\') {
        return Err(invalid(field, "must have no white space or backslash for Ignition"));
    }
    Ok(())
}
