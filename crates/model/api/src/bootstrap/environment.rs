//! Environment variables of the control plane's Pods.
//!
//! `k8s_openapi` has these too, but at our oldest supported Kubernetes version it lacks `fileKeyRef`.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::schema::*;

objects! {
    /// An environment variable, as in a Pod's container.
    pub struct EnvVar {
        required {
            /// The variable's name.
            name: String,
        }
        optional {
            /// Its value, in which $(NAME) stands for an earlier variable.
            value: Option<String>,
            /// Takes the value from elsewhere.
            value_from: EnvVarSource,
        }
    }

    /// Where a variable's value comes from. Give one source.
    pub struct EnvVarSource {
        optional {
            /// A field of the Pod.
            field_ref: Option<FieldSelector>,
            /// A request or limit of a container.
            resource_field_ref: Option<ResourceSelector>,
            /// A key of a ConfigMap.
            config_map_key_ref: Option<KeySelector>,
            /// A key of a Secret.
            secret_key_ref: Option<KeySelector>,
            /// A key of an environment file in a volume.
            file_key_ref: Option<FileKeySelector>,
        }
    }

    /// A field of a Pod.
    pub struct FieldSelector where (atomic()) {
        required {
            /// The field's path, such as status.podIP.
            field_path: String,
        }
        optional {
            /// The API version that the path is written for. v1 if left out.
            api_version: Option<String>,
        }
    }

    /// A request or limit of a container.
    pub struct ResourceSelector where (atomic()) {
        required {
            /// Which one, such as limits.memory.
            resource: String,
        }
        optional {
            /// The container. The variable's own if left out.
            container_name: Option<String>,
            /// The unit to count in. 1 if left out.
            divisor: Option<Quantity> where quantity(),
        }
    }

    /// A key of a ConfigMap or Secret.
    pub struct KeySelector where (atomic()) {
        required {
            /// The key.
            key: String,
        }
        optional {
            /// The object's name.
            name: Option<String> where defaults_to(""),
            /// Lets the Pod start although the object or key is missing.
            optional: Option<bool>,
        }
    }

    /// A key of an environment file.
    pub struct FileKeySelector where (atomic()) {
        required {
            /// The volume that holds the file.
            volume_name: String,
            /// The file's path inside the volume.
            path: String,
            /// The key.
            key: String,
        }
        optional {
            /// Lets the Pod start although the file or key is missing.
            optional: Option<bool> where defaults_to(false),
        }
    }
}
