//! The cloud-config document. It is built as data and never as text, so users' text stays text.

use keelwright_api::bootstrap::{File, Filesystem, KubeadmConfigSpec, Partition, PartitionShare, User};
use serde_json::{Map, Value, json};

use super::data::compact;
use crate::key_pairs::root_file;

/// The first line lets users write `{{ ds.meta_data.hostname }}` and the like.
pub(super) const HEADER: &str = "## template: jinja\n#cloud-config\n";

/// Infrastructure providers take this file for proof that kubeadm succeeded.
const SENTINEL: &str = "/run/cluster-api/bootstrap-success.complete";

/// The files and users in `spec` must have their content inline.
pub(super) fn document(mut spec: KubeadmConfigSpec, kubeadm_command: &str) -> Value {
    // A file makes the sentinel's directory on every system; no one command does.
    spec.files.push(root_file("/run/cluster-api/placeholder", "0640", "Makes this directory exist.\n"));
    let kubeadm = vec![format!("{kubeadm_command} && echo success > {SENTINEL}")];
    let commands = [spec.pre_kubeadm_commands, kubeadm, spec.post_kubeadm_commands].concat();
    compact(json!({
        "bootcmd": spec.boot_commands,
        "write_files": Vec::from_iter(spec.files.into_iter().map(file)),
        "runcmd": commands,
        "users": Vec::from_iter(spec.users.into_iter().map(user)),
        "ntp": spec.ntp,
        "disk_setup": Map::from_iter(spec.disk_setup.partitions.into_iter().map(partition)),
        "fs_setup": Vec::from_iter(spec.disk_setup.filesystems.into_iter().map(filesystem)),
        "mounts": spec.mounts,
    }))
}

fn file(file: File) -> Value {
    let File { path, owner, permissions, encoding, append, content, content_from: _, content_format: _ } =
        file;
    compact(json!({
        "path": path,
        "owner": owner,
        "permissions": permissions,
        "encoding": encoding,
        "append": append,
        "content": content.unwrap_or_default(),
    }))
}

fn user(user: User) -> Value {
    // To cloud-init, the boolean denies sudo, while any text is a line for the sudoers file.
    let sudo =
        user.sudo.map(|rule| if rule.eq_ignore_ascii_case("false") { json!(false) } else { json!(rule) });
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
        "sudo": sudo,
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
