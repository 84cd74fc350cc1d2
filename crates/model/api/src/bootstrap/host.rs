//! What is set up on a host before kubeadm runs: files, users, disks and time.

use crate::schema::*;

objects! {
    /// A file to write.
    pub struct File where (Bounds::default().either("content", "contentFrom")) {
        required {
            /// Where to write it.
            path: String where text(512),
        }
        optional {
            /// The user and group that own it, such as root:root.
            owner: Option<String> where text(256),
            /// Its mode in octal, such as "0640".
            permissions: Option<String> where text(16),
            /// How the content is encoded. Plain text if left out.
            encoding: Option<Encoding>,
            /// Adds to the file if it exists, instead of replacing it.
            append: Option<bool>,
            /// The content. Give either this or contentFrom.
            content: Option<String> where text(10240),
            /// Takes the content from a Secret.
            content_from: Option<SecretSource>,
            /// Raw, the default, writes the content as it is. Template renders it as a Go template first.
            content_format: Option<ContentFormat>,
        }
    }

    /// A value that is kept in a Secret.
    pub struct SecretSource {
        required {
            /// The Secret, in the same namespace, and the key in it.
            secret: SecretKey,
        }
    }

    /// One key of a Secret.
    pub struct SecretKey {
        required {
            /// The Secret's name.
            name: String where text(253),
            /// The key in its data.
            key: String where text(256),
        }
    }

    /// A user account.
    pub struct User where (Bounds::default().either("passwd", "passwdFrom")) {
        required {
            /// The login name.
            name: String where text(256),
        }
        optional {
            /// The account's comment, usually a full name.
            gecos: Option<String> where text(256),
            /// Further groups, separated by commas.
            groups: Option<String> where text(256),
            /// The home directory.
            home_dir: Option<String> where text(256),
            /// Creates the account disabled.
            inactive: Option<bool>,
            /// The login shell.
            shell: Option<String> where text(256),
            /// The hash of the password. Give either this or passwdFrom.
            passwd: Option<String> where text(256),
            /// Takes the hash of the password from a Secret.
            passwd_from: Option<SecretSource>,
            /// The main group.
            primary_group: Option<String> where text(256),
            /// Forbids logging in by password.
            lock_password: Option<bool>,
            /// A sudoers rule, such as "ALL=(ALL) NOPASSWD:ALL".
            sudo: Option<String> where text(256),
            /// Public keys that may log in over SSH.
            ssh_authorized_keys: Vec<String> where list(100).or_empty().of(text(2048)),
        }
    }

    /// Time synchronisation.
    pub struct Ntp where (not_empty()) {
        optional {
            /// The NTP servers to ask.
            servers: Vec<String> where list(100).or_empty().of(text(512)),
            /// Turns NTP on.
            enabled: Option<bool>,
        }
    }

    /// Partitions and file systems to create.
    pub struct DiskSetup where (not_empty()) {
        optional {
            /// Partition tables, one for each disk.
            partitions: Vec<Partition> where list(100).or_empty(),
            /// File systems.
            filesystems: Vec<Filesystem> where list(100).or_empty(),
        }
    }

    /// The partition table of one disk.
    pub struct Partition where (
        rule("has(self.layout) != has(self.diskLayout)", "give exactly one of layout and diskLayout")
    ) {
        required {
            /// The disk, such as /dev/sdb.
            device: String where text(256),
        }
        optional {
            /// True makes one partition of the whole disk; false makes none.
            layout: Option<bool>,
            /// The partitions to make, in order. Their percentages add up to at most 100.
            disk_layout: Vec<PartitionShare> where list(100)
                .rule("self.map(x, x.percentage).sum() <= 100", "the percentages add up to more than 100"),
            /// Goes ahead even if the disk is partitioned already, which destroys its data.
            overwrite: Option<bool>,
            /// The sort of table. mbr if left out.
            table_type: Option<TableType>,
        }
    }

    /// One partition of a disk.
    pub struct PartitionShare {
        required {
            /// Its share of the disk.
            percentage: i32 where at_least(1).at_most(100),
        }
        optional {
            /// Linux, LinuxSwap, LinuxRAID, LVM, Fat32, NTFS, LinuxExtended, or the GUID of a GPT type.
            partition_type: Option<String> where text(36).matching(
                "(Linux|LinuxSwap|LinuxRAID|LVM|Fat32|NTFS|LinuxExtended|\
                 [0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12})",
            ),
        }
    }

    /// A file system to create.
    pub struct Filesystem {
        required {
            /// The disk or partition to create it on.
            device: String where text(256),
            /// Its type, such as ext4.
            filesystem: String where text(128),
        }
        optional {
            /// Its label.
            label: Option<String> where text(512),
            /// Which partition of the device to use: a number, auto, any or none.
            partition: Option<String> where text(128),
            /// Goes ahead even if there is a file system already, which destroys its data.
            overwrite: Option<bool>,
            /// With the partition auto or any, a type of file system that may be overwritten.
            #[serde(rename = "replaceFS")]
            replace_fs: Option<String> where text(128),
            /// Further arguments for mkfs.
            extra_opts: Vec<String> where list(100).or_empty().of(text(256)),
        }
    }
}

choices! {
    /// How a file's content is encoded.
    pub enum Encoding { Base64 = "base64", Gzip = "gzip", GzipBase64 = "gzip+base64" }

    /// Whether a file's content is a template.
    pub enum ContentFormat { Raw, Template }

    /// The sort of a partition table.
    pub enum TableType { Mbr = "mbr", Gpt = "gpt" }
}
