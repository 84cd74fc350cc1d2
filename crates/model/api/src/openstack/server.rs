//! The kind OpenStackServer, and what it shares with OpenStackMachine.

use kube::CustomResource;

use super::*;
use crate::meta::*;

impl OpenStackServer {
    pub const FINALIZER: &str = "openstackserver.infrastructure.cluster.x-k8s.io";
}

choices! {
    /// The type of a scheduler hint's value.
    pub enum HintType { String, Bool, Number }
}

fn value_of_its_type() -> Bounds {
    [("Bool", "bool"), ("Number", "number"), ("String", "string")].into_iter().fold(
        Bounds::default(),
        |bounds, (type_, field)| {
            let message = format!("give {field} if type is {type_}, and only then");
            bounds.rule(&format!("has(self.{field}) == (self.type == '{type_}')"), &message)
        },
    )
}

objects! {
    /// The server that should exist. Only its credentials and its ports' allowedAddressPairs can be changed.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "OpenStackServer")]
    #[kube(namespaced, status = "OpenStackServerStatus", shortname = "oss", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "A Nova server with its ports and volumes. Each OpenStackMachine and each bastion has one.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct OpenStackServerSpec where (
        rule("has(self.flavor) || has(self.flavorID)", "give flavor or flavorID")
    ) {
        required {
            /// The credentials to use.
            identity_ref: IdentityRef,
            #[serde(flatten)]
            options: ServerOptions,
        }
        optional {
            /// The name of the flavor.
            flavor: Option<String> where not_blank(),
            /// The ID of the flavor. It wins over flavor.
            #[serde(rename = "flavorID")]
            flavor_id: Option<String> where not_blank(),
            /// The availability zone. Nova chooses, if left out.
            availability_zone: Option<String>,
            /// A Secret in the same namespace whose key "value" holds the user data.
            user_data_ref: Option<UserDataRef>,
        }
    }

    /// What machines and servers ask for in the same way.
    pub struct ServerOptions {
        required {
            /// The image to boot.
            image: ImageParam,
        }
        optional {
            /// The key pair whose public key the server is given.
            ssh_key_name: Option<String>,
            /// The ports to make, in the order of the server's interfaces. A machine without any gets one
            /// on the cluster's network.
            ports: Vec<PortSpec>,
            /// Security groups for the ports.
            security_groups: Vec<NeutronParam>,
            /// Makes each port the parent of a trunk, unless the port says otherwise.
            trunk: Option<bool>,
            /// Tags for the server, its ports and its trunks.
            tags: Vec<String> where set(),
            /// Entries for the server's metadata.
            server_metadata: Vec<ServerMetadata> where Bounds::default().keyed_by(&["key"]),
            /// Hands metadata and user data to the guest on a disk as well.
            config_drive: Option<bool>,
            /// Boots from a Cinder volume in place of the flavor's disk.
            root_volume: Option<RootVolume>,
            /// Further disks.
            additional_block_devices: Vec<BlockDevice> where named_items(),
            /// The server group to join.
            server_group: Option<NovaParam>,
            /// Further hints for Nova's scheduler.
            scheduler_hint_additional_properties: Vec<SchedulerHint> where named_items(),
            /// A pool to claim a floating IP from, such as an OpenStackFloatingIPPool.
            #[serde(rename = "floatingIPPoolRef")]
            floating_ip_pool_ref: Option<FloatingIpPoolRef>,
        }
    }

    /// Names a Secret in the same namespace.
    pub struct UserDataRef where (atomic()) {
        optional {
            /// The Secret's name.
            name: Option<String> where defaults_to(""),
        }
    }

    /// Names a pool in the same namespace.
    pub struct FloatingIpPoolRef where (atomic()) {
        required {
            /// The pool's kind.
            kind: String,
            /// The pool's name.
            name: String,
        }
        optional {
            /// The pool's API group. infrastructure.cluster.x-k8s.io, if left out.
            api_group: Option<String>,
        }
    }

    /// One entry of a server's metadata.
    pub struct ServerMetadata {
        required {
            /// The key.
            key: String where text(255),
            /// The value.
            value: String where text(255),
        }
    }

    /// One hint for Nova's scheduler.
    pub struct SchedulerHint {
        required {
            /// The hint's name.
            name: String where not_blank(),
            /// Its value.
            value: HintValue,
        }
    }

    /// The value of a scheduler hint.
    pub struct HintValue where (value_of_its_type()) {
        required {
            /// Which of the other fields holds the value.
            type_: HintType,
        }
        optional {
            /// The value, for the type Bool.
            bool: Option<bool>,
            /// The value, for the type Number.
            number: Option<i32>,
            /// The value, for the type String.
            string: Option<String> where text(255),
        }
    }

    /// The server as last observed.
    pub struct OpenStackServerStatus {
        required {
            #[serde(flatten)]
            instance: InstanceStatus,
        }
        optional {
            /// What is known about the server. Ready sums up the rest.
            conditions: Conditions where unkeyed,
            /// Whether the server runs and has all that it asked for.
            ready: Option<bool> where defaults_to(false),
        }
    }

    /// What Nova and Neutron say of a server.
    pub struct InstanceStatus {
        optional {
            /// The server's ID in Nova.
            #[serde(rename = "instanceID")]
            instance_id: Option<String>,
            /// Its status in Nova, such as BUILD, ACTIVE or ERROR.
            instance_state: Option<String>,
            /// Its addresses.
            addresses: Vec<InstanceAddress>,
            /// What the names and searches in the spec led to.
            resolved: Option<ResolvedServer>,
            /// What was made for it.
            resources: ServerResources,
        }
    }

    /// One way to reach a server.
    pub struct InstanceAddress {
        required {
            /// InternalIP, ExternalIP or InternalDNS.
            type_: String,
            /// The IP address or name.
            address: String,
        }
    }

    /// What the names and searches in a server's spec led to.
    pub struct ResolvedServer {
        optional {
            /// The ID of the flavor.
            #[serde(rename = "flavorID")]
            flavor_id: Option<String>,
            /// The ID of the image.
            #[serde(rename = "imageID")]
            image_id: Option<String>,
            /// The ID of the server group.
            #[serde(rename = "serverGroupID")]
            server_group_id: Option<String>,
            /// The ports, in the order of the spec.
            ports: Vec<ResolvedPort>,
        }
    }

    /// What was made for a server.
    pub struct ServerResources {
        optional {
            /// Its ports, in the order of the spec.
            ports: Vec<PortStatus>,
        }
    }

    /// A port that exists.
    pub struct PortStatus {
        required {
            /// Its ID in Neutron.
            id: String,
        }
    }
}
