//! From a class and a topology to objects. Nothing here reads the cluster's state.

mod control_plane;
mod empty_lists;
mod pool;
mod workers;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use keelwright_api::cluster::{
    ClassNaming, ClassTemplateRef, Cluster, HealthCheckRemediation, HealthChecks, MachineDeletion,
    MachineHealthCheck, MachineHealthCheckSpec, Topology,
};
use keelwright_api::meta::{ContractRef, TemplateMeta};
use keelwright_api::{annotations, labels, naming};
use keelwright_contract::{owners, provider};
use keelwright_engine::{Intent, Wait};
use keelwright_object::{ApiObject, Object};
use keelwright_pki::sha256_hex;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(super) use self::control_plane::ControlPlane;
pub(super) use self::pool::Pool;
pub(super) use self::workers::DeploymentGroup;
use super::resolved_class::ResolvedClass;
use super::{failed, title};
use crate::patches::{PatchContext, Position};

const RANDOM_LENGTH: usize = 5;
/// Longer than `.random`, because two templates with one name would be taken for equal.
const TEMPLATE_SUFFIX_LENGTH: usize = 10;
const LONGEST_NAME: usize = 63;

/// Annotations of a class's template that say something about that object alone.
const NOT_FOR_COPIES: [&str; 4] = [
    annotations::LAST_APPLIED,
    annotations::CONVERSION_DATA,
    "clusterctl.cluster.x-k8s.io/",
    "keelwright.io/",
];

/// Renders the objects of one cluster from its class.
pub(super) struct ClusterRenderer<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) topology: &'a Topology,
    resolved: &'a ResolvedClass,
    identity: &'a str,
    patch_context: PatchContext,
    /// The patch operations in the latest rendering of each object, by its template's kind and its own name.
    patched_by: Mutex<BTreeMap<(String, String), Vec<Position>>>,
}

/// The control plane or a MachineDeployment: an object that makes Machines from templates of its own.
pub(super) trait MachineGroup {
    /// The name of its entry in the topology. The control plane has none.
    fn entry(&self) -> Option<&str>;

    /// The class's templates: that of the infrastructure, if any, and then that of the bootstrap config.
    fn sources(&self) -> Vec<&ClassTemplateRef>;

    /// What patches see. `templates` names the copy of each source.
    fn patch_context(&self, version: &str, templates: &[String]) -> Result<PatchContext, Wait>;

    fn render(
        &self,
        version: &str,
        patch_context: &PatchContext,
        templates: &[Intent],
    ) -> Result<Intent, Wait>;

    fn health_check(&self) -> Option<Intent>;
}

impl<'a> ClusterRenderer<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        topology: &'a Topology,
        resolved: &'a ResolvedClass,
        identity: &'a str,
    ) -> Self {
        // Patches must see the same Cluster before its first write and after, and after a move or restore.
        let mut stable = cluster.clone();
        stable.metadata.uid = Some(identity.to_owned());
        set_topology_labels(&mut stable);
        Self {
            cluster,
            topology,
            resolved,
            identity,
            patch_context: PatchContext::cluster(&stable, topology),
            patched_by: Mutex::default(),
        }
    }

    pub(super) fn infrastructure(&self) -> Result<Intent, Wait> {
        let class = &self.resolved.class().infrastructure;
        let name =
            self.part_name(self.cluster.spec.infrastructure_ref.as_ref(), &class.naming, "infrastructure")?;
        let template = self.patched(&class.template_ref, &name, &self.patch_context)?;
        Ok(Intent::new(self.instance(&template, &name, &self.topology_labels(None))))
    }

    /// The cluster's own copy of one of the class's machine or bootstrap templates.
    pub(super) fn template(
        &self,
        group: &impl MachineGroup,
        source: &ClassTemplateRef,
        name: &str,
        patch_context: &PatchContext,
    ) -> Result<Intent, Wait> {
        let Object { resource, metadata, mut body } = self.patched(source, name, patch_context)?;
        let mut annotations = metadata.annotations.unwrap_or_default();
        annotations.retain(|name, _| !NOT_FOR_COPIES.iter().any(|prefix| name.starts_with(prefix)));
        annotations.insert(annotations::CLONED_FROM_NAME.into(), source.name.clone());
        annotations.insert(
            annotations::CLONED_FROM_GROUP_KIND.into(),
            format!("{}.{}", source.kind, source.group()),
        );
        let own = TemplateMeta { labels: metadata.labels.unwrap_or_default(), annotations };
        let metadata = self.metadata(name, merged([&own, &self.topology_labels(group.entry())]));
        Ok(self.owned(Object { resource, metadata, body: json!({ "spec": body["spec"].take() }) }))
    }

    /// The name of a template with this content. An attempt that is repeated finds what the first one made.
    pub(super) fn template_name(&self, group: &impl MachineGroup, template: &Intent) -> String {
        let role = format!("{}/{}", group.entry().unwrap_or_default(), template.spec_digest());
        self.suffixed_name(group.entry(), &role)
    }

    fn suffixed_name(&self, entry: Option<&str>, role: &str) -> String {
        let prefix = match entry {
            Some(entry) => format!("{}-{entry}", self.cluster.name()),
            None => self.cluster.name().to_owned(),
        };
        let prefix = &prefix[..prefix.floor_char_boundary(LONGEST_NAME - TEMPLATE_SUFFIX_LENGTH - 1)];
        format!("{}-{}", prefix.trim_end_matches(['-', '.']), self.suffix(role, TEMPLATE_SUFFIX_LENGTH))
    }

    fn source(&self, reference: &ClassTemplateRef) -> Result<&Object, Wait> {
        let missing = || failed(format!("{} {} does not exist", reference.kind, reference.name));
        self.resolved.templates.get(reference).ok_or_else(missing)
    }

    /// The API server's refusal of a rendered object, with the patches that are behind the fields which it names.
    pub(super) fn explain(&self, object: &Object, refusal: String) -> String {
        let kind = &object.resource.kind;
        let name = object.name();
        let kind = format!("{}Template", kind.strip_suffix("Template").unwrap_or(kind));
        let applied = self.patched_by.lock().get(&(kind, name.to_owned())).cloned().unwrap_or_default();
        match &self.resolved.patches().blame(&applied, &refusal)[..] {
            [] => refusal,
            [only] => format!("{refusal}\nThat comes from the patch {only}"),
            several => format!("{refusal}\nThat comes from the patches {}", several.join(", ")),
        }
    }

    /// `name` is that of the object which is made from the result.
    fn patched(
        &self,
        reference: &ClassTemplateRef,
        name: &str,
        patch_context: &PatchContext,
    ) -> Result<Object, Wait> {
        let template = self.source(reference)?;
        let cannot_patch = |cause: String| failed(format!("{} cannot be patched: {cause}", title(template)));
        let mut json = json!(template);
        let applied = self
            .resolved
            .patches()
            .apply(patch_context, &mut json)
            .map_err(|error| cannot_patch(error.to_string()))?;
        self.patched_by.lock().insert((reference.kind.clone(), name.to_owned()), applied);
        empty_lists::drop_meaningless(&template.resource, &mut json);
        let is_well_formed = json.pointer("/spec/template/spec").is_none_or(Value::is_object)
            && json
                .pointer("/spec/template/metadata")
                .is_none_or(|metadata| read_metadata(metadata).is_some());
        if !is_well_formed {
            return Err(cannot_patch("spec.template would have no valid spec or metadata".into()));
        }
        Object::from_json(template.resource.clone(), json).map_err(|error| cannot_patch(error.to_string()))
    }

    /// The object that a template describes, with the Cluster as its controller.
    fn instance(&self, template: &Object, name: &str, metadata: &TemplateMeta) -> Object {
        let mut object = provider::instantiate(template, name);
        let ObjectMeta { labels, annotations, .. } = object.metadata;
        let own =
            TemplateMeta { labels: labels.unwrap_or_default(), annotations: annotations.unwrap_or_default() };
        object.metadata = self.metadata(name, merged([&own, metadata]));
        owners::set_controller(&mut object, self.cluster);
        // Some providers' templates spell out an empty endpoint, and we must not own what they fill in.
        if let Some(spec) = object.body["spec"].as_object_mut()
            && let Some(Value::Object(endpoint)) = spec.get_mut("controlPlaneEndpoint")
        {
            endpoint.retain(|_, value| *value != "" && *value != 0);
            if endpoint.is_empty() {
                spec.remove("controlPlaneEndpoint");
            }
        }
        object
    }

    /// `role` is the label that the group's Machines have, beside the topology's own.
    fn health_check(
        &self,
        name: &str,
        role: (&str, &str),
        checks: &HealthChecks,
        remediation: &HealthCheckRemediation,
    ) -> Intent {
        let spec = MachineHealthCheckSpec {
            cluster_name: self.cluster.name().to_owned(),
            selector: selector(map([(labels::TOPOLOGY_OWNED, ""), role])),
            checks: checks.clone(),
            remediation: remediation.clone(),
        };
        let metadata = self.metadata(name, self.topology_labels(None));
        self.owned(Object::of(&MachineHealthCheck { metadata, spec, status: None }))
    }

    fn owned(&self, mut object: Object) -> Intent {
        owners::add(&mut object, self.cluster);
        Intent::new(object)
    }

    fn metadata(&self, name: &str, TemplateMeta { labels, annotations }: TemplateMeta) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.to_owned()),
            namespace: self.cluster.metadata.namespace.clone(),
            labels: Some(labels),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        }
    }

    /// The labels by which the topology's objects are found.
    fn topology_labels(&self, entry: Option<&str>) -> TemplateMeta {
        let topology_labels = [(labels::CLUSTER_NAME, self.cluster.name()), (labels::TOPOLOGY_OWNED, "")];
        let entry = entry.map(|entry| (labels::TOPOLOGY_DEPLOYMENT_NAME, entry));
        TemplateMeta { labels: map(topology_labels.into_iter().chain(entry)), ..TemplateMeta::default() }
    }

    /// The name of the infrastructure cluster or control plane, which never changes once the Cluster has it.
    fn part_name(
        &self,
        known: Option<&ContractRef>,
        naming: &ClassNaming,
        role: &str,
    ) -> Result<String, Wait> {
        let new = || self.name(naming, "{{ .cluster.name }}-{{ .random }}", role, json!({}));
        known.map_or_else(new, |known| Ok(known.name.clone()))
    }

    fn name(
        &self,
        naming: &ClassNaming,
        default: &str,
        role: &str,
        mut values: Value,
    ) -> Result<String, Wait> {
        values["cluster"] = json!({ "name": self.cluster.name() });
        values["random"] = self.suffix(role, RANDOM_LENGTH).into();
        naming::render(naming.template.as_deref().unwrap_or(default), &values)
            .map_err(|error| failed(format!("The {role} cannot be named: {error}")))
    }

    fn suffix(&self, role: &str, length: usize) -> String {
        let mut digits = sha256_hex(format!("{}/{role}", self.identity));
        digits.truncate(length);
        digits
    }
}

/// Gives the Cluster itself the labels of a topology's objects.
pub(super) fn set_topology_labels(cluster: &mut Cluster) {
    cluster.set_label(labels::CLUSTER_NAME, cluster.name().to_owned());
    cluster.set_label(labels::TOPOLOGY_OWNED, "");
}

fn read_metadata(json: &Value) -> Option<TemplateMeta> {
    serde::Deserialize::deserialize(json).ok()
}

/// Later layers win.
fn merged<const N: usize>(layers: [&TemplateMeta; N]) -> TemplateMeta {
    TemplateMeta {
        labels: layers.iter().flat_map(|layer| layer.labels.clone()).collect(),
        annotations: layers.iter().flat_map(|layer| layer.annotations.clone()).collect(),
    }
}

/// For a group of workers and its Machines. The annotations that control an upgrade are not propagated.
fn worker_metadata(layers: [&TemplateMeta; 3]) -> TemplateMeta {
    let mut metadata = merged(layers);
    metadata.annotations.remove(annotations::DEFER_UPGRADE);
    metadata.annotations.remove(annotations::HOLD_UPGRADE_SEQUENCE);
    metadata
}

fn deletion(own: &MachineDeletion, class: &MachineDeletion) -> MachineDeletion {
    MachineDeletion {
        node_drain_timeout_seconds: own.node_drain_timeout_seconds.or(class.node_drain_timeout_seconds),
        node_volume_detach_timeout_seconds: (own.node_volume_detach_timeout_seconds)
            .or(class.node_volume_detach_timeout_seconds),
        node_deletion_timeout_seconds: own
            .node_deletion_timeout_seconds
            .or(class.node_deletion_timeout_seconds),
    }
}

/// A Cluster's list replaces the class's as a whole.
fn own_or_inherited<T: Clone>(own: &[T], class: &[T]) -> Vec<T> {
    if own.is_empty() { class } else { own }.to_vec()
}

fn selector(labels: BTreeMap<String, String>) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

fn map<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
