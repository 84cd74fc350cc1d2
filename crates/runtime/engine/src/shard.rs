//! The part of a management cluster that one set of controllers looks after.

use keelwright_api::cluster::Cluster;
use keelwright_object::ApiObject;

const WATCH_FILTER: &str = "cluster.x-k8s.io/watch-filter";

/// The Lease, in the system namespace, that names the leader of a group of controllers with no [`Shard`].
pub fn lease_name(group: &str) -> String {
    format!("keelwright-{group}")
}

/// By default, everything. It limits what is reconciled, not what a reconcile can read: classes and pools serve other
/// namespaces too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shard {
    pub namespace: Option<String>,
    /// The value of the watch-filter label.
    pub watch_filter: Option<String>,
}

impl Shard {
    /// The Lease of a group of controllers in this shard: its usual name, a dot and a digest.
    pub fn lease_name(&self, group: &str) -> String {
        if *self == Self::default() {
            return lease_name(group);
        }
        // A label's value may have characters that a name may not.
        let [namespace, filter] =
            [&self.namespace, &self.watch_filter].map(|part| part.as_deref().unwrap_or_default());
        format!("{}.{:.10}", lease_name(group), keelwright_pki::sha256_hex(format!("{namespace}/{filter}")))
    }

    pub(crate) fn includes(&self, object: &impl ApiObject, cluster: Option<&Cluster>) -> bool {
        let is_in_namespace = |ours: &String| [ours, ""].contains(&object.namespace());
        let matches_filter = |ours: &String| match object
            .label(WATCH_FILTER)
            .or(cluster.and_then(|found| found.label(WATCH_FILTER)))
        {
            Some(label) => label == ours,
            // The Cluster that had the label is gone, and some shard must still remove the finalizer.
            None => cluster.is_none() && object.is_deleting(),
        };
        self.namespace.as_ref().is_none_or(is_in_namespace)
            && self.watch_filter.as_ref().is_none_or(matches_filter)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;
    use crate::testing::object;

    fn filter(value: &str) -> Shard {
        Shard { watch_filter: Some(value.into()), ..Shard::default() }
    }

    fn labelled<T: ApiObject>(mut object: T, value: Option<&str>) -> T {
        if let Some(value) = value {
            object.set_label(WATCH_FILTER, value);
        }
        object
    }

    #[test]
    fn an_objects_own_label_decides_and_otherwise_its_clusters() {
        for (own, clusters, is_included) in [
            (Some("a"), Some("b"), true),
            (Some("b"), Some("a"), false),
            (None, Some("a"), true),
            (None, Some("b"), false),
            (None, None, false),
        ] {
            let part = labelled(object("part", "uid"), own);
            let cluster = labelled(Cluster::new("c", Default::default()), clusters);
            assert_eq!(filter("a").includes(&part, Some(&cluster)), is_included, "{own:?} {clusters:?}");
            assert!(Shard::default().includes(&part, Some(&cluster)));
        }
    }

    #[test]
    fn a_part_that_outlives_its_cluster_can_still_be_released() {
        let mut part = object("part", "uid");
        assert!(!filter("a").includes(&part, None));
        part.metadata.deletion_timestamp = Some(Time(jiff::Timestamp::UNIX_EPOCH));
        assert!(filter("a").includes(&part, None));
        assert!(!filter("a").includes(&labelled(part, Some("b")), None));
    }

    #[test]
    fn what_has_no_namespace_is_in_the_shard_of_each() {
        let shard = Shard { namespace: Some("ours".into()), ..Shard::default() };
        let includes = |namespace: &str| {
            let mut part = object("part", "uid");
            part.metadata.namespace = Some(namespace.into());
            shard.includes(&part, None)
        };
        assert_eq!(["ours", "", "theirs"].map(includes), [true, true, false]);
    }

    #[test]
    fn each_shard_has_a_lease_of_its_own() {
        let by_namespace = Shard { namespace: Some("a".into()), ..Shard::default() };
        let names =
            [Shard::default(), by_namespace, filter("a"), filter("A_")].map(|shard| shard.lease_name("dev"));
        assert_eq!(names[0], "keelwright-dev");
        assert_eq!(names.iter().collect::<std::collections::BTreeSet<_>>().len(), names.len());
        assert!(names.iter().all(|name| keelwright_api::naming::is_dns_subdomain(name)));
    }
}
