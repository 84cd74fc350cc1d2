//! Reading and making Secrets.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelwright_api::cluster::{Cluster, SECRET_TYPE};
use keelwright_api::labels;
use keelwright_object::ApiObject;

/// The metadata of an object that belongs to `cluster`.
pub(crate) fn metadata_in(cluster: &Cluster, name: &str) -> ObjectMeta {
    ObjectMeta {
        namespace: Some(cluster.namespace().to_owned()),
        name: Some(name.to_owned()),
        labels: Some([(labels::CLUSTER_NAME.to_owned(), cluster.name().to_owned())].into()),
        ..ObjectMeta::default()
    }
}

/// An empty Secret with the type and label by which Cluster API knows its own.
pub(crate) fn managed(cluster: &Cluster, name: &str) -> Secret {
    Secret { metadata: metadata_in(cluster, name), type_: Some(SECRET_TYPE.to_owned()), ..Secret::default() }
}

pub(crate) fn is_managed(secret: &Secret, cluster: &Cluster) -> bool {
    secret.type_.as_deref() == Some(SECRET_TYPE) && secret.label(labels::CLUSTER_NAME) == Some(cluster.name())
}

pub(crate) fn bytes<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

/// `None` also if the value is empty or not UTF-8.
pub(crate) fn text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(bytes(secret, key)?).ok().filter(|text| !text.is_empty())
}

pub(crate) fn set(secret: &mut Secret, key: &str, value: impl Into<String>) {
    secret.data.get_or_insert_default().insert(key.to_owned(), ByteString(value.into().into_bytes()));
}
