//! The cloud-config document. Every value is written as a YAML scalar, so users' text stays text.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_api::bootstrap::{
    Encoding, File, Filesystem, KubeadmConfigSpec, Partition, PartitionShare, User,
};
use keelwright_engine::Wait;
use keelwright_manifest::yaml;
use serde_json::{Map, Value, json};

use super::jinja;
use super::render::{SENTINEL, SENTINEL_DIRECTORY, compact, sudo_rule, to_yaml, with_final_newline};
use crate::key_pairs::root_file;

/// The first line lets users write `{{ ds.meta_data.hostname }}` and the like.
const HEADER: &str = "## template: jinja\n#cloud-config\n";

/// The files and users in `spec` must have their content inline.
pub(super) fn text(mut spec: KubeadmConfigSpec, kubeadm_command: &str) -> Result<String, Wait> {
    // A file makes the sentinel's directory on every system; no one command does.
    spec.files.push(root_file(
        format!("{SENTINEL_DIRECTORY}/placeholder"),
        "0640",
        "Makes this directory exist.\n",
    ));
    let settings = compact(json!({
        "write_files": spec.files.into_iter().map(file).collect::<Vec<_>>(),
        "users": unquoted(spec.users.into_iter().map(user).collect()),
        "ntp": unquoted(json!(spec.ntp)),
        "disk_setup": Map::from_iter(spec.disk_setup.partitions.into_iter().map(partition)),
        "fs_setup": unquoted(spec.disk_setup.filesystems.into_iter().map(filesystem).collect()),
        "mounts": unquoted(json!(spec.mounts)),
    }));
    let mut text = format!("{HEADER}{}", to_yaml(&settings)?);

    let kubeadm = vec![format!("{kubeadm_command} && echo success > {SENTINEL}")];
    let run_commands = [spec.pre_kubeadm_commands, kubeadm, spec.post_kubeadm_commands].concat();
    for (module, commands) in [("bootcmd", spec.boot_commands), ("runcmd", run_commands)] {
        if !commands.is_empty() {
            text.extend([module, ":\n"]);
        }
        for command in &commands {
            text.push_str(&list_item(command)?);
        }
    }
    Ok(text)
}

/// Cluster API pastes these settings into its YAML as they are, so manifests give them quotes of their own, or write
/// a list as text. Only those two forms are read here, so no setting can add another.
fn unquoted(settings: Value) -> Value {
    match settings {
        Value::Array(items) => items.into_iter().map(unquoted).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(name, member)| (name, unquoted(member))).collect()
        }
        Value::String(text) if text.starts_with(['"', '\'', '[']) => match yaml::parse(&text) {
            Ok(Value::String(inner)) => inner.into(),
            Ok(Value::Array(items)) if items.iter().all(Value::is_string) => items.into(),
            _ => text.into(),
        },
        other => other,
    }
}

/// Jinja runs before the YAML is read, so it does not see a brace that is written as a YAML escape.
fn list_item(command: &str) -> Result<String, Wait> {
    if !jinja::must_not_see(command) {
        return to_yaml(&json!([jinja::escape_false_tags(command)]));
    }
    let escape = |c: char| match c {
        ' '..='~' if !matches!(c, '{' | '"' | '\\') => c.to_string(),
        '\0'..='\u{ff}' => format!("\\x{:02x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    Ok(format!("- \"{}\"\n", String::from_iter(command.chars().map(escape))))
}

fn file(file: File) -> Value {
    let File { path, owner, permissions, encoding, append, content, content_from: _, content_format: _ } =
        file;
    let content = content.unwrap_or_default();
    let content = if encoding.is_none() { with_final_newline(&content) } else { content };
    let (encoding, content) = match (encoding, content) {
        (None, text) if jinja::must_not_see(&text) => (Some(Encoding::Base64), BASE64_STANDARD.encode(text)),
        (None, text) => (None, jinja::escape_false_tags(&text)),
        as_given => as_given,
    };
    compact(json!({
        "path": path,
        "owner": owner,
        "permissions": permissions,
        "encoding": encoding,
        "append": append,
        "content": content,
    }))
}

fn user(user: User) -> Value {
    compact(json!({
        "name": user.name,
        "gecos": user.gecos,
        "groups": user.groups,
        "homedir": user.home_dir,
        // cloud-init's own `inactive` is a number of days, and it ignores a boolean there.
        "expiredate": (user.inactive == Some(true)).then_some("1970-01-02"),
        "shell": user.shell,
        "passwd": user.passwd,
        "primary_group": user.primary_group,
        "lock_passwd": user.lock_password,
        "sudo": sudo_rule(&user),
        "ssh_authorized_keys": user.ssh_authorized_keys,
    }))
}

fn partition(partition: Partition) -> (String, Value) {
    let Partition { device, layout, disk_layout, overwrite, table_type } = partition;
    let layout =
        if disk_layout.is_empty() { json!(layout) } else { disk_layout.into_iter().map(share).collect() };
    (device, compact(json!({ "layout": layout, "overwrite": overwrite, "table_type": table_type })))
}

fn share(share: PartitionShare) -> Value {
    // Older cloud-init schemas allow only numbers, so a code is one wherever that keeps its digits.
    let code = match share.partition_type.as_deref() {
        None => return json!(share.percentage),
        Some("Linux") => json!(83),
        Some("LinuxSwap") => json!(82),
        Some("LinuxExtended") => json!(85),
        Some("LinuxRAID") => json!("fd"),
        Some("LVM") => json!("8e"),
        Some("Fat32") => json!("0c"),
        Some("NTFS") => json!("07"),
        Some(guid) => json!(guid),
    };
    json!([share.percentage, code])
}

fn filesystem(filesystem: Filesystem) -> Value {
    let Filesystem { device, filesystem, label, partition, overwrite, replace_fs, extra_opts } = filesystem;
    let partition =
        partition.map(|text| text.parse::<u32>().map_or_else(|_| json!(text), |number| json!(number)));
    compact(json!({
        "device": device,
        "filesystem": filesystem,
        "label": label,
        "partition": partition,
        "overwrite": overwrite,
        "replace_fs": replace_fs,
        "extra_opts": extra_opts,
    }))
}
