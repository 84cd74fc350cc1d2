//! A MachinePool, with the provider's pool and the bootstrap config that it refers to.
//!
//! These two are not templates. They are changed in place, and the provider decides what that does to its hosts.

use keelwright_api::cluster::{
    Bootstrap, ClassTemplate, MachinePool, MachinePoolSpec, MachinePoolTopology, MachineSpec, MachineTemplate,
};
use keelwright_api::labels;
use keelwright_api::meta::ContractRef;
use keelwright_contract::owners;
use keelwright_engine::{Intent, Wait};
use keelwright_object::{ApiObject, Object};
use serde_json::json;

use super::{ClusterRenderer, deletion, own_or_inherited, worker_metadata};
use crate::cluster::failed;
use crate::cluster::resolved_class::instance_resource;
use crate::patches::GroupBuiltins;

const DEFAULT_NAME: &str = "{{ .cluster.name }}-{{ .machinePool.topologyName }}-{{ .random }}";

pub(in crate::cluster) struct Pool {
    pub(in crate::cluster) parts: [Intent; 2],
    pub(in crate::cluster) pool: Intent,
}

impl ClusterRenderer<'_> {
    pub(in crate::cluster) fn pool(
        &self,
        entry: &MachinePoolTopology,
        live: Option<&MachinePool>,
        version: &str,
    ) -> Result<Pool, Wait> {
        let class = self.resolved.class().machine_pool_class(&entry.class);
        let class = class.ok_or_else(|| failed(format!("The class has no pool class {}", entry.class)))?;
        let name = match live {
            Some(live) => live.name().to_owned(),
            None => {
                let values = json!({ "machinePool": { "topologyName": entry.name } });
                self.name(&class.naming, DEFAULT_NAME, &format!("pool {}", entry.name), values)?
            }
        };
        let used = live.map(|live| &live.spec.template.spec);
        let hosts = self.pool_part(entry, &class.infrastructure, used.map(|spec| &spec.infrastructure_ref));
        if let Some(ContractRef { kind, name, .. }) =
            used.map(|spec| &spec.infrastructure_ref).filter(|used| **used != hosts)
        {
            return Err(failed(format!(
                "{kind} {name} cannot be replaced by a {}.{}",
                hosts.kind, hosts.api_group
            )));
        }
        let config =
            self.pool_part(entry, &class.bootstrap, used.and_then(|spec| spec.bootstrap.config_ref.as_ref()));

        let mut topology_labels = self.topology_labels(None);
        topology_labels.labels.insert(labels::TOPOLOGY_POOL_NAME.into(), entry.name.clone());
        let metadata = worker_metadata([&class.metadata, &entry.metadata, &topology_labels]);
        let part = GroupBuiltins {
            name: &name,
            version,
            labels: &metadata.labels,
            annotations: &metadata.annotations,
            infrastructure_template: Some(&hosts.name),
            bootstrap_template: Some(&config.name),
        };
        let patch_context = self.patch_context.machine_pool(entry, &part);
        let render = |source: &ClassTemplate, reference: &ContractRef| -> Result<Intent, Wait> {
            let mut object = self.instance(
                &self.patched(&source.template_ref, &reference.name, &patch_context)?,
                &reference.name,
                &topology_labels,
            );
            // Its controller is to be the MachinePool.
            owners::remove(&mut object, self.cluster);
            Ok(self.owned(object))
        };
        let parts = [render(&class.infrastructure, &hosts)?, render(&class.bootstrap, &config)?];

        let machine = MachineSpec {
            cluster_name: self.cluster.name().to_owned(),
            version: Some(version.to_owned()),
            infrastructure_ref: hosts,
            bootstrap: Bootstrap { config_ref: Some(config), data_secret_name: None },
            min_ready_seconds: entry.min_ready_seconds.or(class.min_ready_seconds),
            deletion: deletion(&entry.deletion, &class.deletion),
            taints: own_or_inherited(&entry.taints, &class.taints),
            ..MachineSpec::default()
        };
        let spec = MachinePoolSpec {
            cluster_name: machine.cluster_name.clone(),
            template: MachineTemplate { metadata: metadata.clone(), spec: machine },
            // Left out, the field is the autoscaler's.
            replicas: entry.replicas,
            provider_id_list: Vec::new(),
            failure_domains: own_or_inherited(&entry.failure_domains, &class.failure_domains),
        };
        let pool = MachinePool { metadata: self.metadata(&name, metadata), spec, status: None };
        Ok(Pool { parts, pool: self.owned(Object::of(&pool)) })
    }

    /// The object in use, unless the class now makes another kind.
    fn pool_part(
        &self,
        entry: &MachinePoolTopology,
        source: &ClassTemplate,
        used: Option<&ContractRef>,
    ) -> ContractRef {
        let made = instance_resource(&source.template_ref);
        let api_group = made.group.into_owned();
        let kind = made.kind.into_owned();
        let kept = used.filter(|used| used.api_group == api_group && used.kind == kind);
        kept.cloned().unwrap_or_else(|| {
            let name = self.suffixed_name(Some(&entry.name), &format!("pool {}/{kind}", entry.name));
            ContractRef { api_group, kind, name }
        })
    }
}
