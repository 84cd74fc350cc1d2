//! A Cluster's class, with its templates at the API versions that the class names.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use keelwright_api::annotations;
use keelwright_api::cluster::{ClassTemplateRef, Cluster, ClusterClass, ClusterClassSpec, Topology};
use keelwright_contract::provider::Contract;
use keelwright_engine::{View, Wait};
use keelwright_object::{ApiObject, Key, Object, Resource};
use parking_lot::Mutex;

use super::{ObserveError, failed};
use crate::class::check_compatible;
use crate::patches::Patches;
use crate::reasons;
use crate::variables::Variables;

pub(super) struct ResolvedClass {
    pub(super) compiled: Arc<CompiledClass>,
    pub(super) templates: BTreeMap<ClassTemplateRef, Object>,
    /// Decides where the control plane's fields are.
    pub(super) contract: Contract,
}

pub(super) struct CompiledClass {
    name: String,
    class: ClusterClassSpec,
    variables: Variables,
    patches: Patches,
}

impl ResolvedClass {
    pub(super) async fn observe(
        cluster: &Cluster,
        classes: &ClassCache,
        view: &View,
    ) -> Result<Self, ObserveError> {
        let (namespace, name) = cluster.class().unwrap_or_default();
        let not_ready = |message| Wait { reason: reasons::CLUSTER_CLASS_NOT_RECONCILED, message };
        let class: Option<ClusterClass> = view.get(namespace, name).await?;
        let class =
            class.ok_or_else(|| not_ready(format!("ClusterClass {namespace}/{name} does not exist")))?;
        let reported = class.status.as_ref().and_then(|status| status.observed_generation);
        if class.annotation(annotations::PAUSED).is_some() && reported != class.metadata.generation {
            let message = format!("ClusterClass {name} has the annotation {}", annotations::PAUSED);
            return Err(not_ready(message).into());
        }
        let compiled = classes.get_or_compile(cluster.key(), class)?;

        let mut templates = BTreeMap::new();
        for (_, reference) in compiled.class.template_refs() {
            if !templates.contains_key(reference) {
                let ClassTemplateRef { api_version, kind, name: template } = reference;
                let key = Key::new(namespace, template);
                let found = view.custom(&Resource::named(api_version, kind), &key).await?;
                let missing = || not_ready(format!("{kind} {key} of ClusterClass {name} does not exist"));
                templates.insert(reference.clone(), found.ok_or_else(missing)?);
            }
        }
        let control_plane = instance_resource(&compiled.class.control_plane.template_ref);
        let contract = view.contract_of(&control_plane)?.ok_or_else(|| {
            let Resource { kind, version, .. } = &control_plane;
            not_ready(format!("No CRD's contract label lists version {version} of {kind}"))
        })?;
        Ok(Self { compiled, templates, contract })
    }

    pub(super) fn class(&self) -> &ClusterClassSpec {
        &self.compiled.class
    }

    pub(super) fn patches(&self) -> &Patches {
        &self.compiled.patches
    }

    /// The Cluster's topology with its defaults, checked against the class. Admission cannot guarantee that, because
    /// the class may be created later, or change.
    pub(super) fn validated_topology(&self, cluster: &Cluster) -> Result<Topology, Wait> {
        let CompiledClass { name, class, variables, .. } = &*self.compiled;
        let mut topology = cluster.spec.topology.clone().unwrap_or_default();
        variables.fill_defaults(&mut topology);
        let incompatible = |refusal| failed(format!("It does not fit ClusterClass {name}: {refusal}"));
        check_compatible(cluster, class).map_err(incompatible)?;
        variables
            .check(&topology, None)
            .map_err(|refusal| Wait { reason: reasons::INVALID_VARIABLES, ..incompatible(refusal) })?;
        Ok(topology)
    }
}

/// The kind that a template makes, at the template's API version.
pub(super) fn instance_resource(template: &ClassTemplateRef) -> Resource {
    Resource::named(&template.api_version, template.kind.strip_suffix("Template").unwrap_or(&template.kind))
}

impl CompiledClass {
    pub(super) fn new(class: ClusterClass) -> Result<Self, Wait> {
        let name = class.name().to_owned();
        let invalid = |refusal| failed(format!("ClusterClass {name} is invalid: {refusal}"));
        let variables = Variables::prepare(&class.spec.variables).map_err(invalid)?;
        let patches = Patches::prepare(&class.spec).map_err(invalid)?;
        Ok(Self { name, class: class.spec, variables, patches })
    }
}

/// Compiles each class once for all of its clusters, and keeps it while one of them uses it.
#[derive(Default)]
pub(super) struct ClassCache {
    by_class: Mutex<BTreeMap<Key, Weak<CompiledClass>>>,
    by_cluster: Mutex<BTreeMap<Key, Arc<CompiledClass>>>,
}

impl ClassCache {
    fn get_or_compile(&self, cluster: Key, class: ClusterClass) -> Result<Arc<CompiledClass>, Wait> {
        let key = class.key();
        let known = self.by_class.lock().get(&key).and_then(Weak::upgrade);
        let compiled = match known.filter(|known| known.class == class.spec) {
            Some(known) => known,
            None => {
                let compiled = Arc::new(CompiledClass::new(class)?);
                let mut by_class = self.by_class.lock();
                by_class.retain(|_, other| other.strong_count() > 0);
                by_class.insert(key, Arc::downgrade(&compiled));
                compiled
            }
        };
        self.by_cluster.lock().insert(cluster, compiled.clone());
        Ok(compiled)
    }

    pub(super) fn forget(&self, cluster: &Key) {
        self.by_cluster.lock().remove(cluster);
    }
}
