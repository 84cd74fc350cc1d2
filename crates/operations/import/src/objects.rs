//! The objects that describe a surveyed cluster. They are as the controllers would have made them, less the owners.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_api::annotations::{DELETION_PROTECTION, SKIP_KUBE_PROXY};
use keelwright_api::cluster::{MachineDeployment, MachineSet, SECRET_TYPE};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::{labels, naming, taints};
use keelwright_contract::key_files::key_files;
use keelwright_object::{ApiObject, Key};
use serde_json::{Value, json};

use crate::settings::Settings;
use crate::survey::NodeSurvey;

const CORE: &str = "cluster.x-k8s.io/v1beta2";
const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io/v1beta2";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io/v1beta2";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
/// In place of the template's hash, on the first MachineSet.
const IMPORTED: &str = "imported";

pub struct Request {
    /// The Cluster to be.
    pub cluster: Key,
    pub software_source: Option<String>,
}

pub(crate) struct Builder<'a> {
    pub(crate) request: &'a Request,
    pub(crate) settings: &'a Settings,
    /// Never empty.
    pub(crate) control_plane: Vec<&'a NodeSurvey>,
    pub(crate) workers: Vec<&'a NodeSurvey>,
}

fn reference(object: &Value) -> Value {
    let group = object["apiVersion"].as_str().and_then(|text| text.split('/').next());
    json!({ "apiGroup": group, "kind": object["kind"], "name": object["metadata"]["name"] })
}

/// The finalizer tells its controller that the children exist, so that it waits for them after another tool's restore.
fn owner(mut object: Value, finalizer: &str) -> Value {
    object["metadata"]["finalizers"] = json!([finalizer]);
    object
}

impl Builder<'_> {
    pub(crate) fn machine_name(cluster: &Key, node: &NodeSurvey) -> String {
        format!("{}-{}", cluster.name, node.host.as_ref().map_or("", |(host, _)| host.name()))
    }

    fn name(&self) -> &str {
        &self.request.cluster.name
    }

    fn object(&self, api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
        let metadata = json!({ "name": name, "namespace": self.request.cluster.namespace, "labels": { labels::CLUSTER_NAME: self.name() } });
        json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec })
    }

    pub(crate) fn manifests(&self) -> Vec<Value> {
        let deployments = self
            .groups()
            .into_iter()
            .map(|(name, version, nodes)| self.deployment(&name, version, nodes.len()));
        let all = [
            self.cluster(),
            self.host_cluster(),
            self.machine_template(),
            self.config_template(),
            self.kubeadm_control_plane(),
        ];
        all.into_iter().chain(deployments).collect()
    }

    /// An owner comes after its Machines. If an unfinished import is unpaused, it cannot take some for missing.
    pub(crate) fn objects(&self) -> Vec<Value> {
        let mut cluster = self.cluster();
        cluster["spec"]["paused"] = true.into();
        cluster["metadata"]["annotations"] = json!({ DELETION_PROTECTION: "true" });
        let mut all = vec![cluster];
        all.extend(self.key_pairs());
        all.extend([self.machine_template(), self.config_template()]);
        let mut config = self.config_spec();
        config["joinConfiguration"]["controlPlane"] = json!({});
        let of_control_plane = json!({ labels::CONTROL_PLANE: "", labels::CONTROL_PLANE_NAME: naming::label_value(self.name()) });
        all.extend(self.control_plane.iter().flat_map(|node| self.machine(node, &config, &of_control_plane)));
        for (name, version, nodes) in self.groups() {
            let deployment = self.deployment(&name, version, nodes.len());
            let set = self.set(&deployment, &format!("{name}-{IMPORTED}"));
            let mut of_set = set["metadata"]["labels"].clone();
            of_set[labels::SET_NAME] = naming::label_value(&format!("{name}-{IMPORTED}")).into();
            all.extend(
                nodes
                    .iter()
                    .flat_map(|node| self.machine(node, &json!({ "format": "cloud-config" }), &of_set)),
            );
            all.extend([owner(set, MachineSet::FINALIZER), owner(deployment, MachineDeployment::FINALIZER)]);
        }
        all.extend([
            self.host_cluster(),
            owner(self.kubeadm_control_plane(), KubeadmControlPlane::FINALIZER),
        ]);
        all
    }

    /// The name, the version and the nodes of each MachineDeployment. The first may be empty, so that it can be scaled.
    fn groups(&self) -> Vec<(String, &str, Vec<&NodeSurvey>)> {
        let mut by_version = BTreeMap::<&str, Vec<&NodeSurvey>>::new();
        for node in &self.workers {
            by_version.entry(node.version()).or_default().push(node);
        }
        let (name, current) = (format!("{}-workers", self.name()), self.settings.version.as_str());
        let first = (name.clone(), current, by_version.remove(current).unwrap_or_default());
        let older = by_version
            .into_iter()
            .map(|(version, nodes)| (format!("{name}-{}", version.replace(['.', '+'], "-")), version, nodes));
        [first].into_iter().chain(older).collect()
    }

    fn cluster(&self) -> Value {
        let spec = json!({
            "clusterNetwork": self.settings.network,
            "controlPlaneEndpoint": self.settings.endpoint,
            "infrastructureRef": reference(&self.host_cluster()),
            "controlPlaneRef": reference(&self.kubeadm_control_plane()),
        });
        self.object(CORE, "Cluster", self.name(), spec)
    }

    /// A cluster that Keelwright made and released keeps its virtual IP and its pod network.
    fn host_cluster(&self) -> Value {
        let file = |name: &str| {
            self.control_plane.iter().find_map(|node| node.files.get(&format!("/var/lib/keelwright/{name}")))
        };
        let mut spec = json!({ "controlPlaneEndpoint": self.settings.endpoint });
        let fields = [
            ("virtualIP", file("address").map(|address| address.trim())),
            ("podNetwork", file("pod-network").map(|_| "Routed")),
            ("softwareSource", self.request.software_source.as_deref()),
        ];
        for (name, value) in fields.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            spec[name] = value.into();
        }
        self.object(INFRASTRUCTURE, "HostCluster", self.name(), spec)
    }

    fn machine_template(&self) -> Value {
        self.object(INFRASTRUCTURE, "HostMachineTemplate", self.name(), json!({ "template": { "spec": {} } }))
    }

    fn config_template(&self) -> Value {
        let spec = json!({ "template": { "spec": { "format": "cloud-config" } } });
        self.object(BOOTSTRAP, "KubeadmConfigTemplate", &format!("{}-workers", self.name()), spec)
    }

    fn config_spec(&self) -> Value {
        let mut spec =
            json!({ "format": "cloud-config", "clusterConfiguration": self.settings.cluster_configuration });
        let is_tainted = |node: &&NodeSurvey| {
            node.node
                .spec
                .iter()
                .flat_map(|spec| &spec.taints)
                .flatten()
                .any(|taint| taint.key == taints::CONTROL_PLANE)
        };
        if !self.control_plane.iter().all(is_tainted) {
            spec["joinConfiguration"] = json!({ "nodeRegistration": { "taints": [] } });
        }
        spec
    }

    fn kubeadm_control_plane(&self) -> Value {
        let spec = json!({
            "replicas": self.control_plane.len(),
            "version": self.settings.version,
            "machineTemplate": { "spec": { "infrastructureRef": reference(&self.machine_template()) } },
            "kubeadmConfigSpec": self.config_spec(),
        });
        let mut object = self.object(CONTROL_PLANE, "KubeadmControlPlane", self.name(), spec);
        if !self.settings.has_kube_proxy {
            object["metadata"]["annotations"] = json!({ SKIP_KUBE_PROXY: "" });
        }
        object
    }

    fn deployment(&self, name: &str, version: &str, replicas: usize) -> Value {
        let selected =
            json!({ labels::CLUSTER_NAME: self.name(), labels::DEPLOYMENT_NAME: naming::label_value(name) });
        let machine = json!({
            "clusterName": self.name(),
            "version": version,
            "bootstrap": { "configRef": reference(&self.config_template()) },
            "infrastructureRef": reference(&self.machine_template()),
        });
        let spec = json!({
            "clusterName": self.name(),
            "replicas": replicas,
            "selector": { "matchLabels": selected },
            "rollout": { "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } } },
            "template": { "metadata": { "labels": selected }, "spec": machine },
        });
        self.object(CORE, "MachineDeployment", name, spec)
    }

    fn set(&self, deployment: &Value, name: &str) -> Value {
        let of = &deployment["spec"];
        let mut selected = of["selector"]["matchLabels"].clone();
        selected[labels::MACHINE_TEMPLATE_HASH] = IMPORTED.into();
        let spec = json!({
            "clusterName": self.name(),
            "replicas": of["replicas"],
            "selector": { "matchLabels": selected },
            "template": { "metadata": { "labels": selected }, "spec": of["template"]["spec"] },
        });
        let mut set = self.object(CORE, "MachineSet", name, spec);
        set["metadata"]["labels"] = selected;
        set
    }

    /// The data Secret has nothing to run. It says that the Machine has booted, and a restore expects it.
    fn machine(&self, node: &NodeSurvey, config: &Value, own_labels: &Value) -> [Value; 4] {
        let name = &Self::machine_name(&self.request.cluster, node);
        let host = node.host.as_ref().map(|(host, _)| host);
        let given =
            node.node.spec.as_ref().and_then(|spec| spec.provider_id.clone()).filter(|id| !id.is_empty());
        let provider_id = given.unwrap_or_else(|| {
            keelwright_provider_hosts::provider_id(&Key::new(&self.request.cluster.namespace, name))
        });
        let host_machine = json!({ "hostRef": reference(&json!(host)), "providerID": provider_id, "importedNode": node.node.name() });
        let host_machine = self.object(INFRASTRUCTURE, "HostMachine", name, host_machine);
        let config = self.object(BOOTSTRAP, "KubeadmConfig", name, config.clone());
        let mut spec = json!({
            "clusterName": self.name(),
            "version": node.version(),
            "providerID": provider_id,
            "bootstrap": { "configRef": reference(&config), "dataSecretName": name },
            "infrastructureRef": reference(&host_machine),
        });
        if let Some(domain) =
            host.and_then(|host| host.spec.failure_domain.as_deref()).filter(|_| node.is_control_plane())
        {
            spec["failureDomain"] = domain.into();
        }
        let mut machine = self.object(CORE, "Machine", name, spec);
        machine["metadata"]["labels"] = own_labels.clone();
        machine["metadata"]["labels"][labels::CLUSTER_NAME] = self.name().into();
        let data = json!({ "value": BASE64_STANDARD.encode("#cloud-config\n") });
        [self.secret(name, data), host_machine, config, machine]
    }

    fn secret(&self, name: &str, data: Value) -> Value {
        let metadata = self.object("v1", "Secret", name, Value::Null)["metadata"].take();
        json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": SECRET_TYPE, "data": data })
    }

    fn key_pairs(&self) -> impl Iterator<Item = Value> {
        let encoded = |path: Option<&String>| {
            self.control_plane.iter().find_map(|node| Some(BASE64_STANDARD.encode(node.files.get(path?)?)))
        };
        key_files(&self.settings.cluster_configuration).into_iter().map(move |pair| {
            let data = json!({ "tls.crt": encoded(Some(&pair.certificate_path)), "tls.key": encoded(pair.key_path.as_ref()) });
            self.secret(&pair.purpose.secret_name(self.name()), data)
        })
    }
}
