//! When a topology's version may change, and to what.

use keelwright_admission::{Guard, Verdict};
use keelwright_api::annotations::UNSAFE_SKIP_VERSION_CHECK;
use keelwright_api::cluster::{Cluster, ClusterClassSpec, Machine, MachineDeployment, MachinePool};
use keelwright_api::labels;
use keelwright_api::meta::VersionCount;
use keelwright_api::replicas::listed;
use keelwright_api::version::KubernetesVersion;
use keelwright_client::Scope;
use keelwright_object::{ApiObject, Key, Object, Resource};

/// A change of `spec.topology.version`.
pub(super) struct VersionChange<'a> {
    /// As it is stored.
    cluster: &'a Cluster,
    from: KubernetesVersion,
    to: KubernetesVersion,
    is_forced: bool,
}

impl<'a> VersionChange<'a> {
    pub(super) fn between(old: &'a Cluster, new: &Cluster) -> Option<Self> {
        let version =
            |cluster: &Cluster| KubernetesVersion::parse(&cluster.spec.topology.as_ref()?.version).ok();
        let (from, to) = (version(old)?, version(new)?);
        let is_forced = new.annotation(UNSAFE_SKIP_VERSION_CHECK).is_some();
        (from != to).then_some(Self { cluster: old, from, to, is_forced })
    }

    pub(super) fn reads(&self, class: Option<&ClusterClassSpec>) -> Vec<(Resource, Scope)> {
        let namespace = self.cluster.namespace();
        let members = Scope {
            namespace: Some(namespace.to_owned()),
            labels: Some(format!(
                "{}={},{}",
                labels::CLUSTER_NAME,
                self.cluster.name(),
                labels::TOPOLOGY_OWNED
            )),
            // A fleet's upgrade would otherwise read every Machine once for each Cluster. Versions only rise, so
            // a stale list can only cause a needless refusal.
            may_lag: true,
            ..Scope::default()
        };
        let mut lists = vec![
            (Resource::of::<MachineDeployment>(), members.clone()),
            (Resource::of::<MachinePool>(), members.clone()),
            (Resource::of::<Machine>(), members),
        ];
        if let Some((class, control_plane)) = class.zip(self.cluster.spec.control_plane_ref.as_ref()) {
            let resource =
                Resource::named(&class.control_plane.template_ref.api_version, &control_plane.kind);
            lists.push(Guard::one(resource, Key::new(namespace, &control_plane.name)));
        }
        lists
    }

    pub(super) fn validate(&self, class: Option<&ClusterClassSpec>, found: &[Object]) -> Verdict {
        let Self { from, to, .. } = self;
        let lists_versions = class.is_some_and(|class| !class.kubernetes_versions.is_empty());
        let objection = if !to.may_follow(from) {
            format!("cannot go back from {from} to {to}")
        } else if to.minor_skew(from) > 1 && !lists_versions {
            format!(
                "going from {from} to {to} would skip a minor release: upgrade to v{}.{} first, or list \
                 kubernetesVersions in the class",
                from.major(),
                from.minor().saturating_add(1)
            )
        } else if let Some(outdated) = self.outdated(found) {
            format!("cannot change until the whole cluster runs {from}; still waiting for {outdated}")
        } else {
            return Ok(Vec::new());
        };
        if self.is_forced {
            return Ok(vec![format!(
                "{UNSAFE_SKIP_VERSION_CHECK} overrules this: spec.topology.version: {objection}"
            )]);
        }
        Err(format!("spec.topology.version: {objection}"))
    }

    /// The first part of the cluster that has yet to reach the stored version.
    fn outdated(&self, found: &[Object]) -> Option<String> {
        let is_outdated = |version: Option<String>| {
            version
                .and_then(|text| KubernetesVersion::parse(&text).ok())
                .is_none_or(|version| version != self.from)
        };
        let named = |kind: &str, is_behind: &dyn Fn(&Object) -> bool| {
            let behind = found.iter().filter(|object| object.resource.kind == kind && is_behind(object));
            let names: Vec<_> = behind.map(Object::name).collect();
            (!names.is_empty()).then(|| listed(kind, names))
        };
        let control_plane = self.cluster.spec.control_plane_ref.as_ref().and_then(|reference| {
            named(&reference.kind, &|object| {
                is_outdated(object.field("/spec/version")) || self.runs_older(object)
            })
        });
        control_plane
            .or_else(|| {
                named("MachineDeployment", &|object| is_outdated(object.field("/spec/template/spec/version")))
            })
            .or_else(|| {
                named("MachinePool", &|object| {
                    is_outdated(object.field("/spec/template/spec/version"))
                        || object.parse().is_ok_and(|pool: MachinePool| pool.has_outdated_hosts())
                })
            })
            // A pool's Machine has its kubelet's version, which only the pool can judge.
            .or_else(|| {
                named("Machine", &|object| {
                    object.label(labels::POOL_NAME).is_none() && is_outdated(object.field("/spec/version"))
                })
            })
    }

    /// One that reports no version is still being provisioned. A managed one may add a suffix to its version.
    fn runs_older(&self, control_plane: &Object) -> bool {
        let counts: Vec<VersionCount> = control_plane.field("/status/versions").unwrap_or_default();
        let mut running: Vec<_> = counts.into_iter().map(|count| count.version).collect();
        if running.is_empty() {
            running.extend(control_plane.field::<String>("/status/version"));
        }
        let release = |version: &KubernetesVersion| (version.major(), version.minor(), version.patch());
        let mut known = running.iter().filter_map(|text| KubernetesVersion::parse(text).ok());
        running.is_empty() || known.any(|version| release(&version) < release(&self.from))
    }
}
