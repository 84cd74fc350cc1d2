//! Importing a cluster that kubeadm alone has made.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use k8s_openapi::api::core::v1::{Node, Secret};
use keelwright_api::cluster::{Cluster, Machine, MachineDeployment};
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_import::{Import, NodeSurvey, Request, Survey};
use keelwright_object::{ApiObject, Key, Resource};
use keelwright_pki::{Authority, KeyAlgorithm};
use serde_json::json;

use super::updates::{are_upgraded, one_drained_node_at_a_time};
use super::{add, have_run, one_host_one_machine};
use crate::lab::NAMESPACE;
use crate::outside::hosts::node;
use crate::scenarios::has_machines;
use crate::{Lab, Scenario};

const CONFIG: &str =
    "{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration, kubernetesVersion: v1.33.4,
    controlPlaneEndpoint: '192.0.2.250:6443', encryptionAlgorithm: ECDSA-P256}";

static KEY_FILES: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let authority = |name| {
        Authority::generate(name, KeyAlgorithm::EcdsaP256, std::time::Duration::from_hours(87_600))
            .unwrap()
            .key_pair()
            .clone()
    };
    let pairs = ["ca", "front-proxy-ca", "etcd/ca"].map(|stem| (stem, "crt", authority(stem)));
    let signing = ("sa", "pub", keelwright_pki::service_account_key_pair(KeyAlgorithm::EcdsaP256).unwrap());
    let files = pairs.into_iter().chain([signing]).flat_map(|(stem, extension, pair)| {
        [(extension, pair.certificate), ("key", pair.key)]
            .map(|(extension, text)| (format!("/etc/kubernetes/pki/{stem}.{extension}"), text))
    });
    files.collect()
});

/// A control plane of one on `node0`, and a worker on `node1`.
fn a_cluster_made_by_hand() -> Scenario {
    Scenario::default().always(one_host_one_machine).given(|lab| {
        add(lab, 0..2)?;
        lab.outside.hosts.each(|host| {
            let node = node(&host.report.hostname, "v1.33.4", host.report.hostname == "node0");
            host.join(&lab.world, node, |path| KEY_FILES.get(path).cloned());
        });
        Ok(())
    })
}

fn plan(lab: &Lab) -> Result<Import> {
    let mut survey =
        Survey { kubeadm_config: CONFIG.into(), host_machines: lab.list()?, ..Survey::default() };
    for node in lab.workload("lab")?.api().objects(&Resource::of::<Node>()) {
        let node: Node = serde_json::from_value(node)?;
        let report =
            lab.outside.hosts.with(node.name(), |host| host.report.clone()).context("it is no host")?;
        survey.nodes.push(NodeSurvey {
            host: Some((lab.get(node.name())?, report)),
            node,
            files: KEY_FILES.clone(),
        });
    }
    Ok(Import::plan(&survey, &Request { cluster: Key::new(NAMESPACE, "lab"), software_source: None })?)
}

/// Returns how many objects it has created.
fn create(lab: &Lab, import: &Import) -> Result<usize> {
    Ok(import.create(&lab.server).now_or_never().context("the server did not answer at once")??)
}

fn import(lab: &Lab) -> Result<()> {
    create(lab, &plan(lab)?).map(drop)
}

fn resume(lab: &Lab) -> Result<()> {
    lab.patch::<Cluster>("lab", json!({ "spec": { "paused": false } }))
}

fn is_adopted(lab: &Lab) -> Result<()> {
    ensure!(create(lab, &plan(lab)?)? == 0, "repeating the import has created objects");
    // After a move, a Machine's deletion waits for its data.
    for machine in lab.list::<Machine>()? {
        let data: Secret = lab.get(&machine.spec.bootstrap.data_secret_name.context("it has not booted")?)?;
        ensure!(data.metadata.owner_references.is_some(), "nothing would delete Secret {}", data.name());
    }
    has_machines(1, 1)(lab).and(have_run(lab, &["", ""]))
}

#[test]
fn nothing_happens_to_an_imported_cluster_while_it_is_paused() -> Result<()> {
    a_cluster_made_by_hand()
        .when(import)
        .then(|lab| {
            ensure!(lab.outside.hosts.each(|host| host.report.owner.is_none()) == [true, true]);
            ensure!(lab.delete::<Cluster>("lab").is_err(), "it is not protected");
            have_run(lab, &["", ""])
        })
        .holds()
}

#[test]
fn an_imported_cluster_is_adopted_with_no_step_on_its_hosts() -> Result<()> {
    a_cluster_made_by_hand().given(import).when(resume).then(is_adopted).survives_faults()
}

#[test]
fn an_import_that_was_cut_short_and_resumed_harms_nothing_and_can_be_repeated() -> Result<()> {
    const OBJECTS: usize = 19;
    for created in (1..OBJECTS).step_by(if crate::sweep::is_long() { 1 } else { 5 }) {
        a_cluster_made_by_hand()
            .given(move |lab| {
                let mut import = plan(lab)?;
                ensure!(import.objects.len() == OBJECTS, "there are {} objects", import.objects.len());
                import.objects.truncate(created);
                create(lab, &import).and_then(|_| resume(lab))
            })
            .when(import)
            .then(is_adopted)
            .holds()
            .with_context(|| format!("after {created} objects"))?;
    }
    Ok(())
}

/// As when another tool restores a backup that was taken before the controllers had counted them.
#[test]
fn the_owners_of_an_import_wait_for_children_that_come_late() -> Result<()> {
    ["MachineSet", "Machine"].into_iter().try_for_each(|late| {
        a_cluster_made_by_hand()
            .given(move |lab| {
                let mut import = plan(lab)?;
                import.objects.retain(|object| object["kind"] != late);
                create(lab, &import).and_then(|_| resume(lab))
            })
            .when(import)
            .then(is_adopted)
            .holds()
    })
}

#[test]
fn an_imported_cluster_is_upgraded_in_place_and_scaled() -> Result<()> {
    a_cluster_made_by_hand()
        .given(|lab| import(lab).and(resume(lab)).and(add(lab, 2..3)))
        .given(|lab| lab.patch::<KubeadmControlPlane>("lab", json!({ "spec": { "version": "v1.34.3" } })))
        .when(|lab| {
            let template = json!({ "spec": { "version": "v1.34.3" } });
            lab.patch::<MachineDeployment>("lab-workers", json!({ "spec": { "template": template } }))
        })
        .later(std::time::Duration::from_mins(10), |lab| {
            lab.patch::<MachineDeployment>("lab-workers", json!({ "spec": { "replicas": 2 } }))
        })
        .always(one_drained_node_at_a_time)
        .creating(1)
        .then(|lab| are_upgraded(lab, 3).and(has_machines(1, 2)(lab)).and(have_run(lab, &["b", "u", "u"])))
        .holds()
}
