use keelwright_api::annotations::{LAST_APPLIED, UNSAFE_SKIP_VERSION_CHECK};
use keelwright_api::labels;
use keelwright_engine::state::STATE_ANNOTATION;

use super::*;

const OLD: &str = "v1.33.4";
const PODS: &str = "/spec/topology/variables/0/value";
const WORKERS: &str = "/spec/topology/workers/machineDeployments/0";

/// A class that the stored Cluster's 110 pods no longer satisfy.
fn stricter() -> Value {
    let schema = json!({ "type": "integer", "maximum": 100 });
    with(&class(), [("/spec/variables/0/schema/openAPIV3Schema", schema)])
}

fn at(version: &str) -> Value {
    with(&cluster(), [("/spec/topology/version", json!(version))])
}

/// The cluster's control plane, MachineDeployment and Machine, all at rest at its version.
fn parts() -> [Value; 3] {
    let part = |group: &str, kind: &str, name: &str, spec: Value| {
        let labels = json!({ labels::CLUSTER_NAME: "demo", labels::TOPOLOGY_OWNED: "" });
        json!({
            "apiVersion": format!("{group}cluster.x-k8s.io/v1beta2"),
            "kind": kind,
            "metadata": { "namespace": "ns", "name": name, "labels": labels },
            "spec": spec,
            "status": { "versions": [{ "version": OLD }] },
        })
    };
    [
        part("controlplane.", "KubeadmControlPlane", "cp", json!({ "version": OLD })),
        part("", "MachineDeployment", "md", json!({ "template": { "spec": { "version": OLD } } })),
        part("", "Machine", "m", json!({ "version": OLD })),
    ]
}

fn running(class: Value, parts: [Value; 3]) -> Stored {
    Stored::of([class, cluster()].into_iter().chain(parts))
}

#[test]
fn variables_get_their_defaults_and_nothing_else_is_touched() {
    let given = with(&new_cluster(), [("/spec/topology/unknown", json!(1))]);
    let expected = with(&given, [("/spec/topology/variables", json!([{ "name": "maxPods", "value": 110 }]))]);
    assert_eq!(Stored::of([class()]).admit(&given), (expected, Ok(Vec::new())));

    let malformed = with(&new_cluster(), [("/spec/topology/variables", json!("none"))]);
    assert_eq!(Stored::of([class()]).admit(&malformed).0, malformed, "the schema is to refuse it");
}

#[test]
fn a_client_side_apply_keeps_the_default_that_the_cluster_was_given() {
    const VARIABLES: &str = "/spec/topology/variables";
    let pods = |count: u32| json!([{ "name": "maxPods", "value": count }]);
    let applied = |manifest: &Value, live: Value| {
        let annotation =
            json!({ LAST_APPLIED: with(&cluster(), [(VARIABLES, manifest.clone())]).to_string() });
        with(&cluster(), [(VARIABLES, live), ("/metadata/annotations", annotation)])
    };
    // The class's default is 110 now.
    for (earlier_manifest, manifest, expected) in
        [(json!([]), json!([]), 90), (pods(90), json!([]), 110), (json!([]), pods(50), 50)]
    {
        let stored = Stored::of([class(), applied(&earlier_manifest, pods(90))]);
        let (admitted, _) = stored.admit(&applied(&manifest, manifest.clone()));
        assert_eq!(admitted.pointer(VARIABLES), Some(&pods(expected)), "{earlier_manifest} {manifest}");
    }
    let edited = with(&cluster(), [(VARIABLES, json!([]))]);
    let stored = Stored::of([class(), with(&cluster(), [(VARIABLES, pods(90))])]);
    assert_eq!(stored.admit(&edited).0.pointer(VARIABLES), Some(&pods(110)));
    let first_apply = applied(&json!([]), json!([]));
    assert_eq!(stored.admit(&first_apply).0.pointer(VARIABLES), Some(&pods(90)));
}

#[test]
fn a_replace_with_the_manifest_keeps_what_the_controllers_added() {
    let added = [
        (PODS, json!(90)),
        ("/spec/controlPlaneEndpoint", json!({ "host": "demo.test", "port": 6443 })),
        ("/metadata/finalizers", json!(["cluster.cluster.x-k8s.io"])),
        ("/metadata/annotations", json!({ STATE_ANNOTATION: "{}" })),
    ];
    let running = with(&cluster(), added);
    // The class's default is 110 now.
    assert_eq!(
        Stored::of([class(), running.clone()]).admit(&new_cluster()),
        (running.clone(), Ok(Vec::new()))
    );

    let pods = json!([{ "name": "maxPods", "value": 50 }]);
    let edited = with(&new_cluster(), [("/spec/topology/variables", pods)]);
    let expected = with(&running, [(PODS, json!(50))]);
    assert_eq!(Stored::of([class(), running.clone()]).admit(&edited).0, expected);
    assert_eq!(Stored::of([running]).admit(&edited).0, expected, "also while the class is missing");
}

#[test]
fn a_cluster_that_does_not_fit_its_class_is_refused_by_field() {
    let variable = |name: &str, value: Value| json!([{ "name": name, "value": value }]);
    let overrides = json!({ "overrides": variable("maxPods", json!(1)) });
    for (pointer, value, path) in [
        ("/spec/topology/variables", variable("maxPods", json!("many")), "spec.topology.variables[0]"),
        ("/spec/topology/variables", variable("unknown", json!(1)), "spec.topology.variables[0]"),
        (&format!("{WORKERS}/variables"), overrides, "machineDeployments[0].variables.overrides[0]"),
        (&format!("{WORKERS}/class"), json!("unknown"), "machineDeployments[0].class"),
        (
            "/spec/topology/controlPlane/healthCheck",
            json!({ "enabled": true }),
            "controlPlane.healthCheck.enabled",
        ),
    ] {
        assert_refused(
            Stored::of([class()]).write(&with(&new_cluster(), [(pointer, value.clone())])),
            &[path],
        );
        assert_refused(
            Stored::of([class(), cluster()]).write(&with(&cluster(), [(pointer, value)])),
            &[path],
        );
    }
}

#[test]
fn a_cluster_that_comes_before_its_class_gets_a_warning() {
    let (stored, verdict) = Stored::of([]).admit(&new_cluster());
    assert_eq!(stored, new_cluster());
    assert_warned(verdict, &["ClusterClass ns/simulated does not exist"]);
}

#[test]
fn a_moved_cluster_gets_in_as_it_is_although_its_variables_are_invalid() {
    assert_warned(
        Stored::of([stricter()]).write(&cluster()),
        &["not applied until", "spec.topology.variables[0]"],
    );
    let bare = with(&cluster(), [("/spec/topology/variables", json!([]))]);
    assert_eq!(Stored::of([class()]).admit(&bare).0, bare);
}

#[test]
fn a_variable_that_a_class_edit_made_invalid_blocks_only_changes_to_itself() {
    let stored = Stored::of([stricter(), cluster()]);
    assert_allowed(stored.write(&with(&cluster(), [("/spec/paused", json!(true))])));
    assert_warned(
        stored.write(&with(&cluster(), [(&*format!("{WORKERS}/replicas"), json!(9))])),
        &["not applied"],
    );
    assert_refused(stored.write(&with(&cluster(), [(PODS, json!(111))])), &["spec.topology.variables[0]"]);
    assert_allowed(stored.write(&with(&cluster(), [(PODS, json!(100))])));
    assert_allowed(stored.delete(&cluster()));
}

#[test]
fn a_rule_on_changes_sees_the_stored_value_with_the_classs_new_defaults() {
    let schema = json!({
        "type": "object",
        "properties": { "a": { "type": "integer" }, "later": { "type": "integer", "default": 1 } },
        "x-kubernetes-validations": [{ "rule": "self == oldSelf", "message": "is fixed" }],
    });
    let value = |a: u32| with(&cluster(), [(PODS, json!({ "a": a }))]);
    let stored =
        Stored::of([with(&class(), [("/spec/variables/0/schema/openAPIV3Schema", schema)]), value(1)]);
    assert_allowed(stored.write(&with(&value(1), [(&*format!("{WORKERS}/replicas"), json!(9))])));
    assert_refused(stored.write(&value(2)), &["is fixed"]);
}

#[test]
fn a_cluster_moves_only_to_a_compatible_class() {
    let next = with(&class(), [("/metadata/name", json!("next")), ("/metadata/namespace", json!("catalog"))]);
    let moved =
        with(&cluster(), [("/spec/topology/classRef", json!({ "name": "next", "namespace": "catalog" }))]);
    assert_allowed(Stored::of([class(), next.clone(), cluster()]).write(&moved));
    assert_allowed(Stored::of([next.clone(), cluster()]).write(&moved));
    for (pointer, value, cause) in [
        ("/spec/infrastructure/templateRef/kind", json!("OtherTemplate"), "spec.infrastructureRef"),
        (
            "/spec/controlPlane/machineInfrastructure/templateRef/apiVersion",
            json!("other.io/v1"),
            "cannot change",
        ),
        (
            "/spec/workers/machineDeployments/0/infrastructure/templateRef/kind",
            json!("OtherTemplate"),
            "cannot change",
        ),
        ("/spec/variables", json!([]), "spec.topology.variables[0]"),
    ] {
        let stored = Stored::of([class(), with(&next, [(pointer, value)]), cluster()]);
        assert_refused(stored.write(&moved), &[cause]);
    }
}

#[test]
fn workers_cannot_switch_to_a_class_with_another_kind_of_host() {
    let general = class()["spec"]["workers"]["machineDeployments"][0].clone();
    let metal = with(
        &general,
        [("/class", json!("metal")), ("/infrastructure/templateRef/kind", json!("MetalTemplate"))],
    );
    let stored = Stored::of([
        with(&class(), [("/spec/workers/machineDeployments", json!([general, metal]))]),
        cluster(),
    ]);
    let switched = with(&cluster(), [(&*format!("{WORKERS}/class"), json!("metal"))]);
    assert_refused(stored.write(&switched), &["machineDeployments[0]", "MetalTemplate"]);
    assert_allowed(stored.write(&with(&switched, [(&*format!("{WORKERS}/name"), json!("others"))])));
}

#[test]
fn a_version_goes_forward_by_one_minor_release_or_to_any_that_the_class_lists() {
    let plain = running(class(), parts());
    for version in ["v1.33.4+vendor.2", "v1.33.5", "v1.34.0"] {
        assert_allowed(plain.write(&at(version)));
    }
    assert_refused(plain.write(&at("v1.33.3")), &["cannot go back"]);
    assert_refused(plain.write(&at("v1.35.0")), &["upgrade to v1.34 first"]);

    let versions = json!(["v1.32.0", OLD, "v1.34.3", "v1.35.1"]);
    let listing = running(with(&class(), [("/spec/kubernetesVersions", versions)]), parts());
    assert_allowed(listing.write(&at("v1.35.1")));
    assert_refused(listing.write(&at("v1.34.0")), &["not among"]);
    assert_refused(listing.write(&at("v1.32.0")), &["cannot go back"]);
}

#[test]
fn no_upgrade_starts_before_the_last_has_ended_unless_it_is_forced() {
    let older = json!("v1.32.9");
    for (part, pointer, value, laggard) in [
        (0, "/spec/version", older.clone(), "KubeadmControlPlane cp"),
        (0, "/status/versions", json!([{ "version": older }, { "version": OLD }]), "KubeadmControlPlane cp"),
        (0, "/status", json!({ "version": older }), "KubeadmControlPlane cp"),
        (0, "/status", json!({}), "KubeadmControlPlane cp"),
        (1, "/spec/template/spec/version", older.clone(), "MachineDeployment md"),
        (2, "/spec/version", older.clone(), "Machine m"),
    ] {
        let mut parts = parts();
        parts[part] = with(&parts[part], [(pointer, value)]);
        let stored = running(class(), parts);
        assert_refused(stored.write(&at("v1.34.3")), &["spec.topology.version", laggard]);
        let forced =
            with(&at("v1.34.3"), [("/metadata/annotations", json!({ UNSAFE_SKIP_VERSION_CHECK: "" }))]);
        assert_warned(stored.write(&forced), &["overrules", laggard]);
    }
}

#[test]
fn machines_that_the_topology_does_not_manage_hold_up_no_upgrade() {
    let mut parts = parts();
    let own =
        [("/spec/version", json!("v1.32.9")), ("/metadata/labels", json!({ labels::CLUSTER_NAME: "demo" }))];
    parts[2] = with(&parts[2], own);
    assert_allowed(running(class(), parts).write(&at("v1.34.3")));
}

#[test]
fn a_pool_must_fit_its_class_and_keep_its_kind_of_infrastructure() {
    let general = &class()["spec"]["workers"]["machineDeployments"][0];
    let offered = |name: &str, kind: &str| {
        let pool = json!({ "class": name, "bootstrap": general["bootstrap"], "infrastructure": general["infrastructure"] });
        with(&pool, [("/infrastructure/templateRef/kind", json!(kind))])
    };
    let pools = json!([offered("wide", "GroupTemplate"), offered("metal", "RackTemplate")]);
    let asking = |fields: Value| {
        let mut entry = json!({ "name": "p", "class": "wide", "replicas": 1 });
        json_patch::merge(&mut entry, &fields);
        with(&cluster(), [("/spec/topology/workers/machinePools", json!([entry]))])
    };
    let offering = with(&class(), [("/spec/workers/machinePools", pools)]);
    let stored = Stored::of([offering, asking(json!({}))]);
    assert_allowed(stored.write(&asking(json!({ "replicas": 5 }))));
    let autoscaled = json!({ keelwright_api::annotations::AUTOSCALER_MIN_SIZE: "1" });
    for (fields, cause) in [
        (json!({ "class": "general" }), "not among the class's machinePools"),
        (json!({ "class": "metal" }), "RackTemplate"),
        (json!({ "metadata": { "annotations": autoscaled } }), "autoscaler"),
        (json!({ "variables": { "overrides": [{ "name": "maxPods", "value": "many" }] } }), "overrides[0]"),
    ] {
        assert_refused(stored.write(&asking(fields)), &["machinePools[0]", cause]);
    }
    assert_refused(stored.write(&class()), &["the class is in use", "machinePools[0].class"]);
}

#[test]
fn a_pool_holds_up_the_next_upgrade_only_while_it_has_older_hosts() {
    let beside = |kubelet: &str| {
        let [control_plane, deployment, mut machine] = parts();
        machine["metadata"]["labels"][labels::POOL_NAME] = "md".into();
        machine["spec"]["version"] = kubelet.into();
        let reference = json!({ "apiGroup": "g.io", "kind": "Group", "name": "g" });
        let template =
            json!({ "clusterName": "demo", "version": OLD, "bootstrap": {}, "infrastructureRef": reference });
        let pool = with(
            &deployment,
            [
                ("/kind", json!("MachinePool")),
                ("/spec", json!({ "clusterName": "demo", "template": { "spec": template } })),
                ("/status", json!({ "versions": [{ "version": kubelet }] })),
            ],
        );
        running(class(), [control_plane, pool, machine])
    };
    assert_refused(beside("v1.32.9").write(&at("v1.34.3")), &["MachinePool md"]);
    assert_allowed(beside("v1.33.7-cloud.1").write(&at("v1.34.3")));
}
