//! The kinds KubeadmConfig and KubeadmConfigTemplate.

use kube::CustomResource;

use super::*;
use crate::{meta::*, schema::*};

fn commands() -> Bounds {
    list(1000).of(text(10240))
}

objects! {
    /// How a host is prepared and how kubeadm runs on it. Everything may be left out.
    #[derive(CustomResource)]
    #[kube(group = "bootstrap.cluster.x-k8s.io", version = "v1beta2", kind = "KubeadmConfig")]
    #[kube(namespaced, status = "KubeadmConfigStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "Generates the first-boot data with which one Machine starts or joins a cluster.")]
    // Makes `spec` optional. The derive has no option for that, and takes no bare `serde` attribute.
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct KubeadmConfigSpec {
        optional {
            /// Settings of the whole cluster, which kubeadm init applies and stores.
            cluster_configuration: ClusterConfiguration,
            /// Settings for kubeadm init, which runs on the first control plane Machine.
            init_configuration: InitConfiguration,
            /// Settings for kubeadm join, which runs on every other Machine.
            join_configuration: JoinConfiguration,
            /// Files to write before kubeadm runs.
            files: Vec<File> where list(200),
            /// Partitions and file systems to create.
            disk_setup: DiskSetup,
            /// File systems to mount. Each entry holds the columns of one line of /etc/fstab.
            mounts: Vec<Vec<String>> where list(100).of(list(100).of(text(512))),
            /// Shell commands to run early in every boot.
            boot_commands: Vec<String> where commands(),
            /// Shell commands to run before kubeadm.
            pre_kubeadm_commands: Vec<String> where commands(),
            /// Shell commands to run after kubeadm.
            post_kubeadm_commands: Vec<String> where commands(),
            /// User accounts to create.
            users: Vec<User> where list(100),
            /// Time synchronisation.
            ntp: Ntp,
            /// The format of the data. cloud-config if left out.
            format: Option<Format>,
            /// The log level for kubeadm's --v flag.
            verbosity: Option<i32>,
            /// Settings for the format ignition.
            ignition: Ignition,
        }
    }

    /// Settings for Ignition data.
    pub struct Ignition where (not_empty()) {
        optional {
            /// Additions in the form of a Container Linux Config.
            container_linux_config: ContainerLinuxConfig,
        }
    }

    /// Additions to the generated Ignition data.
    pub struct ContainerLinuxConfig where (not_empty()) {
        optional {
            /// A Container Linux Config, in YAML, to merge over what is generated.
            additional_config: Option<String> where text(32768),
            /// Treats warnings about additionalConfig as errors.
            strict: Option<bool>,
        }
    }

    /// The state of the generated data.
    pub struct KubeadmConfigStatus where (not_empty()) {
        optional {
            /// What is known about the data. Ready sums up the rest.
            conditions: Conditions,
            /// The milestones that have been passed. They are never taken back.
            initialization: KubeadmConfigInitialization,
            /// The Secret that holds the data.
            data_secret_name: Option<String> where text(253),
            /// The metadata.generation that this status was computed from.
            observed_generation: Option<i64> where at_least(1),
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyStatus>,
        }
    }

    /// Milestones of a KubeadmConfig.
    pub struct KubeadmConfigInitialization where (not_empty()) {
        optional {
            /// The Secret with the data exists.
            data_secret_created: Option<bool>,
        }
    }

    /// The KubeadmConfigs to make.
    #[derive(CustomResource)]
    #[kube(group = "bootstrap.cluster.x-k8s.io", version = "v1beta2", kind = "KubeadmConfigTemplate")]
    #[kube(namespaced, derive = "Default", derive = "PartialEq")]
    #[kube(doc = "What the KubeadmConfigs of a group of Machines are made from.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct KubeadmConfigTemplateSpec {
        required {
            /// What each KubeadmConfig is made from.
            template: KubeadmConfigTemplateResource,
        }
    }

    /// What a KubeadmConfig is made from.
    pub struct KubeadmConfigTemplateResource {
        optional {
            /// Labels and annotations for each KubeadmConfig.
            metadata: TemplateMeta,
            /// The spec of each KubeadmConfig.
            spec: KubeadmConfigSpec,
        }
    }
}

choices! {
    /// The format of first-boot data.
    pub enum Format { CloudConfig = "cloud-config", Ignition = "ignition" }
}
