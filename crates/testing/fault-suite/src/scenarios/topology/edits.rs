//! Edits of a class, of a topology, and of the objects made from them.

use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_client::Part;
use keelwright_engine::state;

use super::*;

fn shout(class: &mut Value) {
    let template = &mut class["patches"][1]["definitions"][0]["jsonPatches"][0]["valueFrom"]["template"];
    *template = template.as_str().unwrap_or_default().replace(".greeting", "upper .greeting").into();
}

#[test]
fn a_class_edit_rolls_the_workers_once_and_their_old_template_outlives_their_old_set() -> Result<()> {
    a_cluster()
        .when(edit_class(shout))
        .creating(1)
        .deleting(1)
        .always(sets_have_their_templates)
        .then(|lab| {
            let spec = deployment(lab)?.spec.template.spec;
            let name = spec.bootstrap.config_ref.unwrap_or_default().name;
            let commands = &json!(lab.get::<KubeadmConfigTemplate>(&name)?.spec)["template"]["spec"]["preKubeadmCommands"];
            let expected = ["HELLO", &spec.infrastructure_ref.name, &name].map(|word| format!("echo {word}"));
            ensure!(*commands == json!(expected), "{commands}");
            is_reconciled(1)(lab)
        })
        .survives_faults()
}

#[test]
fn an_old_set_scales_down_without_its_template() -> Result<()> {
    a_cluster()
        .given(edit(
            json!({ "workers": group(json!({ "rollout": { "strategy": { "type": "OnDelete" } } })) }),
        ))
        .given(edit_class(shout))
        .when(|lab| {
            let old = lab.list::<MachineSet>()?.into_iter().find(|set| set.spec.replicas == Some(1));
            let old = old.context("no set has a Machine")?.spec.template.spec.bootstrap.config_ref;
            lab.delete::<KubeadmConfigTemplate>(&old.unwrap_or_default().name)?;
            edit(json!({ "workers": group(json!({})) }))(lab)
        })
        .creating(1)
        .deleting(1)
        .then(is_reconciled(1))
        .holds()
}

#[test]
fn a_move_to_a_class_that_means_the_same_replaces_nothing() -> Result<()> {
    a_cluster()
        .given(|lab| lab.create(&CLASS.replace("name: lab", "name: twin")))
        .when(edit(json!({ "classRef": { "name": "twin" } })))
        .then(|lab| {
            let template =
                lab.get::<DevMachineTemplate>(&deployment(lab)?.spec.template.spec.infrastructure_ref.name)?;
            ensure!(
                template.annotation(annotations::CLONED_FROM_NAME) == Some("twin"),
                "{:?}",
                template.metadata
            );
            is_reconciled(1)(lab)
        })
        .holds()
}

#[test]
fn a_cluster_that_other_controllers_made_is_taken_over_as_it_is() -> Result<()> {
    a_cluster()
        .when(move |lab| {
            let unmarked = json!({ "metadata": { "annotations": { "keelwright.io/applied": null } } });
            for object in lab.objects() {
                lab.server.patch_now(&object.resource, &object.key(), Part::Main, &unmarked)?;
            }
            // One set that they were stopped while deleting.
            let mut spent = lab.list::<MachineSet>()?.remove(0);
            spent.spec.replicas = Some(0);
            spent.metadata.name = Some("spent".into());
            spent.metadata.resource_version = None;
            spent.metadata.finalizers = Some(vec![MachineSet::TOPOLOGY_FINALIZER.into()]);
            lab.create(&json!(spent).to_string()).and(lab.delete::<MachineSet>("spent"))?;
            lab.patch::<Cluster>(
                "lab",
                json!({ "metadata": { "annotations": { state::STATE_ANNOTATION: null } } }),
            )
        })
        .then(|lab| {
            let [set] = &lab.list::<MachineSet>()?[..] else { anyhow::bail!("the spent set is left") };
            ensure!(set.has_finalizer(MachineSet::TOPOLOGY_FINALIZER));
            ensure!(deployment(lab)?.has_finalizer(MachineDeployment::TOPOLOGY_FINALIZER));
            ensure!(set.annotation(annotations::DISABLE_MACHINE_CREATE) == Some("false"));
            is_reconciled(1)(lab)
        })
        .holds()
}

#[test]
fn labels_reach_machines_in_place_and_go_when_the_topology_drops_them() -> Result<()> {
    let labelled =
        |labels: Value| edit(json!({ "workers": group(json!({ "metadata": { "labels": labels } })) }));
    a_cluster()
        .given(labelled(json!({ "dropped": "a", "kept": "a" })))
        .given(|lab| {
            let theirs = json!({ "spec": { "template": { "metadata": { "labels": { "theirs": "c" } } } } });
            lab.patch::<MachineDeployment>(deployment(lab)?.name(), theirs)
        })
        .when(labelled(json!({ "kept": "b" })))
        .then(|lab| {
            let worker = workers(lab)?.remove(0);
            let found = ["dropped", "kept", "theirs"].map(|name| worker.label(name));
            ensure!(found == [None, Some("b"), Some("c")], "{found:?}");
            Ok(())
        })
        .holds()
}

#[test]
fn an_autoscalers_replicas_are_kept_and_the_topologys_are_enforced() -> Result<()> {
    let scale = |lab: &Lab| {
        lab.patch::<MachineDeployment>(deployment(lab)?.name(), json!({ "spec": { "replicas": 2 } }))
    };
    a_cluster()
        .given(scale)
        .when(edit(json!({ "workers": group(json!({ "minReadySeconds": 1 })) })))
        .then(is_reconciled(2))
        .holds()?;
    a_cluster()
        .given(edit(json!({ "workers": group(json!({ "replicas": 1 })) })))
        .given(scale)
        .then(is_reconciled(1))
        .holds()
}

#[test]
fn a_group_that_leaves_the_topology_takes_its_templates_and_health_check_along() -> Result<()> {
    a_cluster()
        .when(edit(json!({ "workers": null })))
        .deleting(1)
        .always(sets_have_their_templates)
        .then(|lab| {
            ensure!(lab.list::<MachineHealthCheck>()?.is_empty(), "the health check is left");
            is_reconciled(0)(lab)
        })
        .holds()
}

fn break_the_control_plane(class: &mut Value) {
    let selector = json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2",
        "kind": "KubeadmControlPlaneTemplate",
        "matchResources": { "controlPlane": true },
    });
    let path = "/spec/template/spec/kubeadmConfigSpec/clusterConfiguration/dns";
    let patches = json!([{ "op": "add", "path": path, "value": { "imageTag": "latest" } }]);
    let patch =
        json!({ "name": "broken", "definitions": [{ "selector": selector, "jsonPatches": patches }] });
    class["patches"].as_array_mut().into_iter().for_each(|all| all.push(patch.clone()));
}

#[test]
fn an_invalid_control_plane_is_reported_and_nothing_is_made() -> Result<()> {
    Scenario::default()
        .given(|lab| lab.create(CLASS).and_then(|()| edit_class(break_the_control_plane)(lab)))
        .when(|lab| lab.create(&cluster("v1.34.3")))
        .waiting_for("must start with a CoreDNS version")
        .then(|lab| {
            ensure!(lab.objects().len() == 6, "something was made: {:?}", lab.objects());
            Ok(())
        })
        .holds()
}

#[test]
fn an_invalid_control_plane_keeps_the_rest_of_a_class_edit_from_a_running_cluster() -> Result<()> {
    a_cluster()
        .when(edit_class(|class| [shout, break_the_control_plane].iter().for_each(|change| change(class))))
        .waiting_for("The API server refuses KubeadmControlPlane")
        .then(|lab| {
            ensure!(lab.list::<KubeadmConfigTemplate>()?.len() == 2, "a template was made");
            ensure!(lab.list::<KubeadmControlPlane>()?[0].metadata.generation == Some(1), "it was changed");
            has_machines(1, 1)(lab)
        })
        .holds()
}

#[test]
fn a_class_edit_that_makes_a_variable_invalid_leaves_the_cluster_unchanged_until_that_is_mended() -> Result<()>
{
    let stricter = edit_class(|class| {
        shout(class);
        class["variables"][0]["schema"]["openAPIV3Schema"] = json!({ "type": "string", "maxLength": 2 });
    });
    a_cluster()
        .given(stricter)
        .when(|lab| {
            let waits = lab.waits();
            ensure!(waits.len() == 1 && waits[0].1.contains("spec.topology.variables[0]"), "{waits:?}");
            ensure!(deployment(lab)?.metadata.generation == Some(1), "the workers were changed");
            has_machines(1, 1)(lab)?;
            edit(json!({ "variables": [{ "name": "greeting", "value": "hi" }] }))(lab)
        })
        .creating(1)
        .deleting(1)
        .then(is_reconciled(1))
        .holds()
}

#[test]
fn a_template_that_is_deleted_by_mistake_comes_back_only_if_its_name_proves_its_content() -> Result<()> {
    a_cluster()
        .when(|lab| {
            lab.delete::<DevMachineTemplate>(&deployment(lab)?.spec.template.spec.infrastructure_ref.name)
        })
        .then(is_reconciled(1))
        .holds()?;
    a_cluster()
        .when(|lab| {
            let template = deployment(lab)?.spec.template.spec.bootstrap.config_ref.unwrap_or_default();
            lab.delete::<KubeadmConfigTemplate>(&template.name)
        })
        .waiting_for("Put it back")
        .holds()
}

#[test]
fn the_classs_availability_gates_count() -> Result<()> {
    a_cluster()
        .when(edit_class(|class| class["availabilityGates"] = json!([{ "conditionType": "Audited" }])))
        .waiting_for("Audited")
        .holds()
}

#[test]
fn spelling_out_a_default_in_the_classs_template_replaces_nothing() -> Result<()> {
    let spec = json!({ "joinConfiguration": { "nodeRegistration": { "imagePullPolicy": "IfNotPresent" } } });
    let patch = json!({ "spec": { "template": { "spec": spec } } });
    a_cluster()
        .when(move |lab| lab.patch::<KubeadmConfigTemplate>("lab", patch.clone()))
        .then(is_reconciled(1))
        .holds()
}
