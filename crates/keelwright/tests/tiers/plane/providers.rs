//! Other people's providers, which we reach through the contracts alone.

mod proxmox;
pub(crate) mod stand_in;

use std::path::Path;

use keelwright_harness::fleet::{condition, items};
use keelwright_harness::{TestPlane, shared, wait_for};
use keelwright_manifest::yaml;
use serde_json::{Value, json};

use self::stand_in::{HOST, Role, StandIn};

const ALL: &[Role] = &[Role::Cluster, Role::Machine, Role::Bootstrap, Role::ControlPlane];
const INFRASTRUCTURE: &[Role] = &[Role::Cluster, Role::Machine];

pub(crate) fn list(items: impl IntoIterator<Item = Value>) -> String {
    json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items) }).to_string()
}

/// A Cluster with one worker, and then the provider's objects for it. All are named after the contract.
fn cluster_of(provider: &StandIn) -> [String; 2] {
    let name = provider.contract;
    let reference = |role: Role, suffix: &str| json!({ "apiGroup": role.group(), "kind": provider.kind(role) + suffix, "name": name });
    let object = |version: &str, kind: &str, spec: Value| json!({ "apiVersion": version, "kind": kind, "metadata": { "name": name }, "spec": spec });
    let machine = json!({
        "clusterName": name,
        "bootstrap": { "configRef": reference(Role::Bootstrap, "Template") },
        "infrastructureRef": reference(Role::Machine, "Template"),
    });
    let parts = json!({ "infrastructureRef": reference(Role::Cluster, ""), "controlPlaneRef": reference(Role::ControlPlane, "") });
    let workers =
        json!({ "clusterName": name, "replicas": 1, "selector": {}, "template": { "spec": machine } });
    let ours = [("Cluster", parts), ("MachineDeployment", workers)]
        .map(|(kind, spec)| object("cluster.x-k8s.io/v1beta2", kind, spec));
    let theirs = ALL.iter().map(|role| {
        let (suffix, spec) = match role {
            Role::Machine | Role::Bootstrap => ("Template", json!({ "template": { "spec": { "size": 1 } } })),
            Role::Cluster | Role::ControlPlane => ("", json!({})),
        };
        object(&format!("{}/{name}", role.group()), &(provider.kind(*role) + suffix), spec)
    });
    [list(ours), list(theirs)]
}

#[test]
#[ignore = "slow"]
fn a_provider_on_either_contract_may_come_after_its_cluster_and_runs_it_to_the_end() {
    let plane = TestPlane::start();
    let providers = [("v1beta1", "Older"), ("v1beta2", "Newer")].map(|(contract, prefix)| StandIn {
        contract,
        prefix,
        roles: ALL,
    });
    for provider in &providers {
        let [ours, theirs] = cluster_of(provider);
        plane.apply(&ours);
        let blocker = format!("no installed provider serves {}", provider.kind(Role::Cluster));
        wait_for("the missing provider to be named", || {
            plane.get(&format!("cluster {}", provider.contract))["status"].to_string().contains(&blocker)
        });
        provider.install(&plane);
        plane.apply(&theirs);
    }
    wait_for("both clusters to be available", || {
        providers.iter().for_each(|provider| provider.work(&plane));
        items(&plane, "clusters,machinedeployments")
            .iter()
            .all(|object| condition(object, "Available") == Some("True"))
    });
    for cluster in items(&plane, "clusters") {
        assert_eq!(cluster["spec"]["controlPlaneEndpoint"], json!({ "host": HOST, "port": 1 }));
        assert_eq!(cluster["status"]["failureDomains"], json!([{ "name": "east", "controlPlane": true }]));
    }
    let machines = items(&plane, "machines");
    assert_eq!(machines.len(), 2);
    for machine in machines {
        let (host, status) = (&machine["spec"]["infrastructureRef"]["name"], &machine["status"]);
        assert_eq!([&status["nodeRef"]["name"], &status["addresses"][0]["address"]], [host, host]);
    }

    plane.kubectl("delete clusters --all --timeout 3m").ok();
    let kinds =
        Vec::from_iter(providers.iter().flat_map(|provider| ALL.iter().map(|role| provider.kind(*role))));
    assert_eq!(items(&plane, &kinds.join(",")), [Value::Null; 0]);

    infrastructure_that_is_managed_elsewhere_gets_no_write_and_is_believed(&plane);
}

fn infrastructure_that_is_managed_elsewhere_gets_no_write_and_is_believed(plane: &TestPlane) {
    let (group, endpoint) = (Role::Cluster.group(), json!({ "host": HOST, "port": 1 }));
    let theirs = json!({
        "apiVersion": format!("{group}/v1beta2"),
        "kind": "OpenStackCluster",
        "metadata": { "name": "external", "annotations": { "cluster.x-k8s.io/managed-by": "terraform" } },
        "spec": { "identityRef": { "name": "absent", "cloudName": "absent" }, "controlPlaneEndpoint": endpoint },
    });
    let spec =
        json!({ "infrastructureRef": { "apiGroup": group, "kind": "OpenStackCluster", "name": "external" } });
    let cluster = json!({ "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": { "name": "external" }, "spec": spec });
    plane.apply(&list([theirs, cluster]));
    let status = json!({ "initialization": { "provisioned": true } });
    let patch = plane.kubectl("patch openstackcluster external --subresource status --type merge -p");
    patch.arg(json!({ "status": status }).to_string()).ok();
    plane.kubectl("wait --for condition=InfrastructureReady cluster/external --timeout 3m").ok();
    assert_eq!(plane.get("cluster external")["spec"]["controlPlaneEndpoint"], endpoint);
    let theirs = plane.get("openstackcluster external");
    assert_eq!([&theirs["status"], &theirs["metadata"]["finalizers"]], [&status, &Value::Null]);
}

/// The published files with their variables filled in: those in `values`, and any other that has no default with its
/// own name.
pub(crate) fn published(plane: &TestPlane, files: &[&Path], values: &[(&str, &str)]) -> Vec<Value> {
    let read = |file: &Path| {
        let mut generate = plane.keelwright("generate yaml --from").arg(file);
        for rest in std::fs::read_to_string(file).unwrap().split("${").skip(1) {
            let name = rest.split(|each: char| !each.is_ascii_alphanumeric() && each != '_').next().unwrap();
            if !rest[name.len()..].starts_with(':') {
                generate = generate.env(name, name.to_lowercase());
            }
        }
        let usual = [("NAMESPACE", "default"), ("KUBERNETES_VERSION", "v1.34.3")];
        let generate = usual.iter().chain(values).fold(generate, |run, (name, value)| run.env(name, value));
        yaml::parse_all(&generate.ok()).unwrap()
    };
    files.iter().copied().flat_map(read).collect()
}

/// Applies the published vSphere and Metal3 classes with a Cluster each, and returns their providers.
pub(super) fn apply_published_classes(plane: &TestPlane) -> [StandIn; 2] {
    let folder = shared("reference/manifests");
    let providers = [("v1beta2", "VSphere"), ("v1beta1", "Metal3")].map(|(contract, prefix)| StandIn {
        contract,
        prefix,
        roles: INFRASTRUCTURE,
    });
    providers.iter().for_each(|provider| provider.install(plane));
    let vsphere = published(
        plane,
        &[
            &folder.join("vsphere/clusterclass-template.yaml"),
            &folder.join("vsphere/cluster-template-topology.yaml"),
        ],
        &[
            ("CLUSTER_NAME", "vsphere"),
            ("CLUSTER_CLASS_NAME", "vsphere"),
            ("CONTROL_PLANE_ENDPOINT_IP", HOST),
            ("CONTROL_PLANE_ENDPOINT_PORT", "1"),
            ("CONTROL_PLANE_MACHINE_COUNT", "1"),
            ("WORKER_MACHINE_COUNT", "1"),
        ],
    );
    let mut metal3 = published(
        plane,
        &[&folder.join("metal3/clusterclass.yaml"), &folder.join("metal3/cluster.yaml")],
        &[("CLUSTER_NAME", "example"), ("CLUSTER_APIENDPOINT_HOST", HOST), ("CLUSTER_APIENDPOINT_PORT", "1")],
    );
    metal3.retain(|object| object["kind"] != "Metal3DataTemplate");
    // The Metal3 class still calls its control plane's health check by the v1beta1 name, which no schema has.
    plane.kubectl("apply --validate=warn -f -").stdin(&list(vsphere.into_iter().chain(metal3))).ok();
    providers
}

#[test]
#[ignore = "long, shared"]
fn the_vsphere_and_metal3_classes_stamp_clusters_that_start_their_first_machine() {
    let plane = TestPlane::start();
    let providers = apply_published_classes(&plane);
    wait_for("the first control plane machine of each", || {
        providers.iter().for_each(|provider| provider.work(&plane));
        let machines = items(&plane, "machines -l cluster.x-k8s.io/control-plane");
        machines.iter().filter(|machine| machine["spec"]["providerID"].is_string()).count() == 2
    });
    plane.kubectl("wait --for condition=TopologyReconciled clusters --all --timeout 3m").ok();
    let spec = |what: &str| items(&plane, what).remove(0)["spec"].take();
    assert_eq!(spec("vsphereclusters")["identityRef"], json!({ "kind": "Secret", "name": "vsphere" }));
    assert_eq!(spec("vspheremachines")["template"], "vsphere_template");
    let of_control_plane = spec("metal3machines -l cluster.x-k8s.io/control-plane");
    assert_eq!(of_control_plane["dataTemplate"]["name"], "example-cp-metadata");
    let of_workers = spec("metal3machinetemplates -l topology.cluster.x-k8s.io/deployment-name");
    assert_eq!(of_workers["template"]["spec"]["image"]["url"], "image_url");
    let files =
        spec("kubeadmcontrolplanes -l cluster.x-k8s.io/cluster-name=vsphere")["kubeadmConfigSpec"]["files"]
            .take();
    assert!(files[0]["content"].as_str().unwrap().contains(&format!("value: {HOST}")), "{files:#}");
    assert_eq!(items(&plane, "machinedeployments").len(), 2);

    plane.kubectl("delete clusters --all --timeout 3m").ok();
    assert_eq!(
        items(&plane, "vsphereclusters,vspheremachines,metal3clusters,metal3machines"),
        [Value::Null; 0]
    );
}
