//! What the chosen format of first-boot data cannot express.

use super::*;

impl KubeadmConfigSpec {
    /// The fields that are set although `format` cannot honour them: the path of each, and a remedy.
    pub fn format_conflicts(&self) -> Vec<(String, String)> {
        if self.format != Some(Format::Ignition) {
            let conflict =
                ("format".to_owned(), "must be ignition, since the field ignition is set".to_owned());
            return Vec::from_iter((self.ignition != Ignition::default()).then_some(conflict));
        }
        let mut conflicts = Vec::new();
        let mut check = |is_set: bool, path: String, remedy: &str| {
            if is_set {
                conflicts.push((path, format!("is not possible with the format ignition: {remedy}")));
            }
        };
        check(!self.boot_commands.is_empty(), "bootCommands".to_owned(), "use a systemd unit");
        for (index, file) in self.files.iter().enumerate() {
            let is_compressed = matches!(file.encoding, Some(Encoding::Gzip | Encoding::GzipBase64));
            check(is_compressed, format!("files[{index}].encoding"), "use plain text or base64");
        }
        for (index, user) in self.users.iter().enumerate() {
            check(user.inactive == Some(true), format!("users[{index}].inactive"), "remove it");
        }
        for (index, disk) in self.disk_setup.partitions.iter().enumerate() {
            let at = |field| format!("diskSetup.partitions[{index}].{field}");
            check(disk.table_type == Some(TableType::Mbr), at("tableType"), "use gpt");
            check(!disk.disk_layout.is_empty(), at("diskLayout"), "use storage.disks in additionalConfig");
        }
        for (index, filesystem) in self.disk_setup.filesystems.iter().enumerate() {
            let at = |field| format!("diskSetup.filesystems[{index}].{field}");
            check(filesystem.partition.is_some(), at("partition"), "give the partition's path as the device");
            check(filesystem.replace_fs.is_some(), at("replaceFS"), "use overwrite");
        }
        conflicts
    }
}
