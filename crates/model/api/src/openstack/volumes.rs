//! The disks of a server.

use crate::schema::*;

choices! {
    /// Where a disk is kept.
    pub enum BlockDeviceType { Volume, Local }

    /// What decides a volume's availability zone.
    pub enum VolumeZoneSource { Name, Machine }
}

impl RootVolume {
    /// What the root volume is called among a server's disks.
    pub const NAME: &str = "root";
}

objects! {
    /// A Cinder volume to boot from. It is filled from the image, and deleted with the server.
    pub struct RootVolume {
        required {
            /// Its size in GiB.
            #[serde(rename = "sizeGiB")]
            size_gib: i32 where at_least(1),
            #[serde(flatten)]
            options: VolumeOptions,
        }
    }

    /// A further disk. It starts empty, and is deleted with the server.
    pub struct BlockDevice {
        required {
            /// The tag by which the guest finds the disk in its metadata. It also ends a volume's name.
            name: String where not_blank(),
            /// Its size in GiB.
            #[serde(rename = "sizeGiB")]
            size_gib: i32 where at_least(1),
            /// Where it is kept.
            storage: BlockDeviceStorage,
        }
    }

    /// Where a disk is kept.
    pub struct BlockDeviceStorage {
        required {
            /// Volume for Cinder; Local for the hypervisor's disk, within the flavor's ephemeral size.
            type_: BlockDeviceType,
        }
        optional {
            /// Settings for the type Volume.
            volume: VolumeOptions,
        }
    }

    /// Where Cinder puts a volume.
    pub struct VolumeOptions {
        optional {
            /// The volume type. The cloud's default, if left out.
            type_: Option<String>,
            /// The availability zone. Cinder chooses, if left out.
            availability_zone: Option<VolumeZone>,
        }
    }

    /// The availability zone of a volume.
    pub struct VolumeZone where (rule(
        "has(self.name) == (!has(self.from) || self.from == 'Name')",
        "give name if from is Name, and only then",
    )) {
        optional {
            /// Name for the zone given here; Machine for the server's own.
            from: Option<VolumeZoneSource> where defaults_to("Name"),
            /// The zone's name.
            name: Option<String> where matching("[^ ]+"),
        }
    }
}
