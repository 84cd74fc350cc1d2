//! Control planes: scaling, upgrading, healing and adopting. The quorum and the key pairs are checked after
//! every write of every scenario.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use keelwright_api::annotations::CERTIFICATES_EXPIRY;
use keelwright_api::cluster::{Cluster, Machine};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::dev::DevMachine;
use keelwright_contract::owners;
use keelwright_object::{ApiObject, Key, Kind, Resource};
use serde_json::{Value, json};

use super::{CLUSTER, has_machines};
use crate::{Lab, Scenario};

pub(super) const NAME: &str = "control-plane";
const KEY_PAIRS: [&str; 4] = ["lab-ca", "lab-etcd", "lab-proxy", "lab-sa"];

pub(super) const HEALTH_CHECK: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: {name: control-plane}
spec:
  clusterName: lab
  selector: {matchLabels: {cluster.x-k8s.io/control-plane: ''}}
  checks:
    unhealthyNodeConditions: [{type: Ready, status: Unknown, timeoutSeconds: 300}]
";

const STANDALONE_CLUSTER: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: lab}
spec:
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevCluster, name: lab}
";

const STANDALONE_MACHINE: &str = "
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevMachine
metadata: {name: NAME}
spec: {backend: {inMemory: {}}}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfig
metadata: {name: NAME}
spec: CONFIG
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: NAME, labels: {cluster.x-k8s.io/control-plane: ''}}
spec:
  clusterName: lab
  version: v1.34.3
  bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: NAME}}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachine, name: NAME}
";

/// These objects of the usual cluster.
fn parts(kinds: &[&str]) -> String {
    let is_wanted =
        |document: &&str| kinds.iter().any(|kind| document.contains(&format!("\nkind: {kind}\n")));
    Vec::from_iter(CLUSTER.split("---\n").filter(is_wanted)).join("---\n")
}

fn control_plane(replicas: usize) -> String {
    parts(&["KubeadmControlPlane"]).replace("replicas: 1", &format!("replicas: {replicas}"))
}

pub(super) fn a_control_plane_of(replicas: usize) -> Scenario {
    Scenario::default().given(move |lab| {
        lab.create(&parts(&["Cluster", "DevCluster", "DevMachineTemplate"]))?;
        lab.create(&control_plane(replicas))
    })
}

fn standalone_machines(count: usize) -> Scenario {
    Scenario::default().given(move |lab| {
        lab.create(STANDALONE_CLUSTER)?;
        lab.create(&parts(&["DevCluster", "DevMachineTemplate"]))?;
        (0..count).try_for_each(|index| {
            let config = match index {
                0 => "{clusterConfiguration: {encryptionAlgorithm: ECDSA-P256}}",
                _ => "{joinConfiguration: {controlPlane: {}}}",
            };
            lab.create(&STANDALONE_MACHINE.replace("NAME", &format!("old-{index}")).replace("CONFIG", config))
        })
    })
}

fn put_a_control_plane_over(replicas: usize, version: &'static str) -> impl Fn(&Lab) -> Result<()> {
    move |lab| {
        lab.create(&control_plane(replicas).replace("v1.34.3", version))?;
        let reference = json!({ "apiGroup": "controlplane.cluster.x-k8s.io", "kind": "KubeadmControlPlane", "name": NAME });
        lab.patch::<Cluster>("lab", json!({ "spec": { "controlPlaneRef": reference } }))
    }
}

pub(super) fn change(spec: Value) -> impl Fn(&Lab) -> Result<()> {
    move |lab| lab.patch::<KubeadmControlPlane>(NAME, json!({ "spec": spec }))
}

pub(super) fn names(lab: &Lab) -> Result<Vec<String>> {
    Ok(lab.list::<Machine>()?.iter().map(|machine| machine.name().to_owned()).collect())
}

fn controller(object: &impl ApiObject) -> Option<String> {
    owners::controller(object).map(|owner| owner.name)
}

fn owns_the_key_pairs(lab: &Lab) -> Result<()> {
    KEY_PAIRS.into_iter().try_for_each(|name| {
        let owner = controller(&lab.get::<Secret>(name)?);
        ensure!(owner.as_deref() == Some(NAME), "{name} belongs to {owner:?}");
        Ok(())
    })
}

fn members_stay_within(least: usize, most: usize) -> impl Fn(&Lab) -> Result<()> {
    move |lab| {
        let members = lab.workload("lab")?.etcd_members();
        ensure!((least..=most).contains(&members.len()), "promise 6: etcd has {members:?}");
        Ok(())
    }
}

fn all_run(version: &'static str, replicas: usize) -> impl Fn(&Lab) -> Result<()> {
    move |lab| {
        ensure!(lab.hosts().iter().all(|host| host.version == version), "an old machine is left");
        has_machines(replicas, 0)(lab)
    }
}

/// One of the workload cluster's own objects, as JSON text.
fn in_kube_system<K: Kind>(lab: &Lab, name: &str) -> Result<String> {
    let object = lab.workload("lab")?.api().get_now(&Resource::of::<K>(), &Key::new("kube-system", name));
    Ok(object.with_context(|| format!("the cluster has no {name}"))?.to_string())
}

#[test]
fn scaling_up_adds_one_member_at_a_time() -> Result<()> {
    a_control_plane_of(1)
        .when(change(json!({ "replicas": 3 })))
        .always(|lab| {
            let joining = names(lab)?.len().saturating_sub(lab.workload("lab")?.etcd_members().len());
            ensure!(joining <= 1, "promise 6: {joining} Machines join at once");
            Ok(())
        })
        .creating(2)
        .then(has_machines(3, 0))
        .survives_faults()
}

#[test]
fn scaling_down_takes_each_member_out_of_etcd_before_its_machine_stops() -> Result<()> {
    a_control_plane_of(3)
        .when(change(json!({ "replicas": 1 })))
        .always(|lab| {
            let members = lab.workload("lab")?.etcd_members();
            ensure!(members.iter().all(|member| member.is_alive), "promise 6: etcd has {members:?}");
            Ok(())
        })
        .deleting(2)
        .then(has_machines(1, 0))
        .survives_faults()
}

#[test]
fn an_upgrade_replaces_each_machine_once_and_then_the_addons() -> Result<()> {
    let dns = json!({ "clusterConfiguration": { "dns": { "imageTag": "v1.13.1" } } });
    let has_new_proxy = |lab: &Lab| {
        anyhow::Ok(in_kube_system::<DaemonSet>(lab, "kube-proxy")?.contains("kube-proxy:v1.35.0"))
    };
    a_control_plane_of(3)
        .when(change(json!({ "version": "v1.35.0", "kubeadmConfigSpec": dns })))
        .always(move |lab| {
            let (new, old): (Vec<_>, Vec<_>) =
                lab.hosts().into_iter().partition(|host| host.version == "v1.35.0");
            let is_announced = in_kube_system::<ConfigMap>(lab, "kubeadm-config")?.contains("v1.35.0");
            ensure!(new.is_empty() || is_announced, "a machine joins with the old settings");
            ensure!(old.is_empty() || !has_new_proxy(lab)?, "kube-proxy is newer than an API server");
            members_stay_within(3, 4)(lab)
        })
        .creating(3)
        .deleting(3)
        .then(move |lab| {
            ensure!(has_new_proxy(lab)?, "kube-proxy is old");
            ensure!(
                in_kube_system::<Deployment>(lab, "coredns")?.contains("coredns:v1.13.1"),
                "CoreDNS is old"
            );
            all_run("v1.35.0", 3)(lab)
        })
        .survives_faults()
}

#[test]
fn an_upgrade_without_surge_never_runs_a_fourth_machine() -> Result<()> {
    let rollout = json!({ "strategy": { "rollingUpdate": { "maxSurge": 0 } } });
    a_control_plane_of(3)
        .when(change(json!({ "version": "v1.35.0", "rollout": rollout })))
        .always(|lab| {
            ensure!(lab.hosts().len() <= 3, "promise 6: a fourth machine runs");
            members_stay_within(2, 3)(lab)
        })
        .creating(3)
        .deleting(3)
        .then(all_run("v1.35.0", 3))
        .survives_faults()
}

#[test]
fn a_machine_whose_certificates_near_their_end_is_replaced_and_the_new_end_is_shown() -> Result<()> {
    let month = jiff::SignedDuration::from_hours(30 * 24);
    a_control_plane_of(1)
        .given(change(json!({ "rollout": { "before": { "certificatesExpiryDays": 30 } } })))
        .when(move |lab| {
            let soon = lab.changed_at + month + jiff::SignedDuration::from_mins(10);
            lab.annotate::<Machine>(&names(lab)?[0], CERTIFICATES_EXPIRY, &soon.to_string())
        })
        .creating(1)
        .deleting(1)
        .then(move |lab| {
            let status = lab.list::<Machine>()?.remove(0).status.unwrap_or_default();
            let expiry = status.certificates_expiry_date.context("no expiry is shown")?.0;
            ensure!(expiry > lab.changed_at + month * 2, "the certificates end at {expiry}");
            has_machines(1, 0)(lab)
        })
        .survives_faults()
}

#[test]
fn a_powered_off_machine_is_replaced_and_the_others_stay() -> Result<()> {
    a_control_plane_of(3)
        .given(|lab| lab.create(HEALTH_CHECK))
        .when(|lab| {
            let members = lab.workload("lab")?.etcd_members();
            let leader = members.iter().find(|member| member.is_leader).context("etcd has no leader")?;
            lab.annotate::<DevMachine>(&leader.name, "keelwright.io/simulate", "powered-off")
        })
        .always(members_stay_within(2, 3))
        .creating(1)
        .deleting(1)
        .then(|lab| {
            let status = lab.get::<KubeadmControlPlane>(NAME)?.status.unwrap_or_default();
            let last = status.last_remediation.context("no remediation is shown")?;
            ensure!(last.retry_count == 0 && !names(lab)?.contains(&last.machine), "{last:?}");
            has_machines(3, 0)(lab)
        })
        .survives_faults()
}

#[test]
fn standalone_machines_are_adopted_with_their_key_pairs_but_not_their_bootstrap_data() -> Result<()> {
    standalone_machines(3)
        .when(put_a_control_plane_over(3, "v1.34.3"))
        .then(|lab| {
            ensure!(names(lab)? == ["old-0", "old-1", "old-2"], "a Machine was replaced");
            for machine in lab.list::<Machine>()? {
                let data = lab.get::<Secret>(machine.name())?;
                ensure!(controller(&machine).as_deref() == Some(NAME), "{} is not adopted", machine.name());
                ensure!(controller(&data).as_deref() == Some(machine.name()), "its data left its config");
            }
            owns_the_key_pairs(lab)?;
            has_machines(3, 0)(lab)
        })
        .survives_faults()
}

#[test]
fn the_key_pairs_outlive_the_adopted_machine_whose_config_owned_them() -> Result<()> {
    standalone_machines(1)
        .when(put_a_control_plane_over(1, "v1.35.0"))
        .always(|lab| KEY_PAIRS.into_iter().try_for_each(|name| lab.get::<Secret>(name).map(drop)))
        .creating(1)
        .deleting(1)
        .then(|lab| owns_the_key_pairs(lab).and_then(|()| all_run("v1.35.0", 1)(lab)))
        .survives_faults()
}

pub(super) fn create_with_external_etcd(lab: &Lab) -> Result<()> {
    let validity = std::time::Duration::from_hours(9_000);
    let authority =
        keelwright_pki::Authority::generate("etcd", keelwright_pki::KeyAlgorithm::EcdsaP256, validity)?;
    let [certificate, key] = [&authority.key_pair().certificate, &authority.key_pair().key]
        .map(|text| k8s_openapi::ByteString(text.clone().into()));
    let client = json!({ "tls.crt": certificate, "tls.key": key });
    for (name, data) in
        [("lab-etcd", json!({ "tls.crt": certificate })), ("lab-apiserver-etcd-client", client)]
    {
        let secret =
            json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "data": data });
        lab.create(&secret.to_string())?;
    }
    let external = json!({ "endpoints": ["https://etcd.invalid"], "caFile": "/ca", "certFile": "/crt", "keyFile": "/key" });
    for mut object in keelwright_manifest::yaml::parse_all(CLUSTER)? {
        if object["kind"] == "KubeadmControlPlane" {
            object["spec"]["kubeadmConfigSpec"]["clusterConfiguration"]["etcd"]["external"] =
                external.clone();
        }
        lab.create(&object.to_string())?;
    }
    Ok(())
}

#[test]
fn with_external_etcd_the_only_machine_is_replaced_and_the_cluster_answers() -> Result<()> {
    let edit = json!({ "spec": { "kubeadmConfigSpec": { "preKubeadmCommands": ["true"] } } });
    Scenario::default()
        .given(create_with_external_etcd)
        .when(move |lab| lab.patch::<KubeadmControlPlane>(NAME, edit.clone()))
        .creating(1)
        .deleting(1)
        .then(has_machines(1, 2))
        .holds()
}

#[test]
fn a_machine_that_is_two_minor_releases_away_is_named_and_left_alone() -> Result<()> {
    standalone_machines(1)
        .when(put_a_control_plane_over(3, "v1.36.0"))
        .waiting_for("Machine old-0 runs v1.34.3")
        .then(|lab| {
            ensure!(names(lab)? == ["old-0"], "a Machine was created or deleted");
            let owners =
                [controller(&lab.get::<Machine>("old-0")?), controller(&lab.get::<Secret>("lab-ca")?)];
            ensure!(!owners.contains(&Some(NAME.into())), "something was adopted");
            Ok(())
        })
        .survives_faults()
}

#[test]
fn orphans_survive_and_are_not_adopted_again_while_the_cache_shows_their_control_plane_alive() -> Result<()> {
    a_control_plane_of(1)
        .when(|lab| lab.delete_orphaning::<KubeadmControlPlane>(NAME))
        .with_a_slow_cache_of::<KubeadmControlPlane>()
        .always(|lab| {
            let owners =
                [controller(&lab.list::<Machine>()?.remove(0)), controller(&lab.get::<Secret>("lab-ca")?)];
            ensure!(owners == [None, None], "an orphan was adopted again");
            Ok(())
        })
        .waiting_for("KubeadmControlPlane control-plane")
        .then(|lab| {
            ensure!(lab.list::<KubeadmControlPlane>()?.is_empty(), "the control plane is left");
            ensure!(names(lab)?.len() == 1 && lab.hosts().len() == 1, "the machine is gone");
            KEY_PAIRS.into_iter().try_for_each(|name| lab.get::<Secret>(name).map(drop))
        })
        .survives_faults()
}
