//! The kind OpenStackClusterIdentity, and how other kinds name their credentials.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;

use crate::schema::*;

choices! {
    /// The sort of object that leads to credentials.
    pub enum IdentityType { Secret, ClusterIdentity }
}

// What was made in the first region would never be found again.
fn keeps_region() -> Bounds {
    rule(
        "has(self.region) ? has(oldSelf.region) && self.region == oldSelf.region : !has(oldSelf.region)",
        "region cannot be changed",
    )
}

objects! {
    /// The credentials for a cloud.
    #[derive(Eq, Hash, PartialOrd, Ord)]
    pub struct IdentityRef where (keeps_region()) {
        required {
            /// A Secret in the same namespace, or an OpenStackClusterIdentity. The Secret has the key
            /// clouds.yaml, and the key cacert if the cloud has its own certificate authority.
            name: String where not_blank(),
            /// The entry of clouds.yaml to use.
            cloud_name: String where not_blank(),
        }
        optional {
            /// What the name refers to.
            type_: Option<IdentityType> where defaults_to("Secret"),
            /// The region to use in place of the one in clouds.yaml. It cannot be changed.
            region: Option<String>,
        }
    }

    /// Where the credentials are, and who may use them.
    #[derive(CustomResource)]
    #[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "OpenStackClusterIdentity")]
    #[kube(plural = "openstackclusteridentities", shortname = "osci", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "OpenStack credentials that several namespaces may use.")]
    #[kube(attr = "cfg_attr(true, serde(default))")]
    pub struct OpenStackClusterIdentitySpec {
        required {
            /// The Secret that holds clouds.yaml.
            secret_ref: CredentialsSecretRef,
        }
        optional {
            /// The namespaces whose objects may use the credentials. All, if left out.
            namespace_selector: Option<LabelSelector> where atomic(),
        }
    }

    /// Names a Secret in any namespace.
    pub struct CredentialsSecretRef {
        required {
            /// The Secret's name.
            name: String,
            /// The Secret's namespace.
            namespace: String,
        }
    }
}
