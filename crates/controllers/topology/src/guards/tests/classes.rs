use keelwright_api::annotations::{AUTOSCALER_MIN_SIZE, DELETE_FOR_MOVE};

use super::*;

fn in_use() -> Stored {
    Stored::of([class(), cluster()])
}

#[test]
fn a_patch_selector_that_matches_nothing_is_refused_by_name() {
    assert_allowed(Stored::of([]).write(&class()));
    let older = json!("bootstrap.cluster.x-k8s.io/v1beta1");
    // Whichever side of the match is edited.
    for pointer in [
        "/spec/patches/0/definitions/0/selector/apiVersion",
        "/spec/workers/machineDeployments/0/bootstrap/templateRef/apiVersion",
    ] {
        let edited = with(&class(), [(pointer, older.clone())]);
        assert_refused(in_use().write(&edited), &["spec.patches[0].definitions[0].selector"]);
    }
}

#[test]
fn a_bad_schema_and_a_bad_template_are_refused_together() {
    let edits = [
        ("/spec/variables/0/schema/openAPIV3Schema/default", json!("many")),
        ("/spec/patches/1/enabledIf", json!("{{ if }")),
    ];
    assert_refused(
        Stored::of([]).write(&with(&class(), edits)),
        &["spec.variables[0]", "spec.patches[1].enabledIf"],
    );
}

#[test]
fn an_edit_that_would_strand_a_cluster_is_refused_only_while_there_is_one() {
    let workers = "/spec/workers/machineDeployments/0";
    let checked = with(
        &cluster(),
        [("/spec/topology/workers/machineDeployments/0/healthCheck", json!({ "enabled": true }))],
    );
    let unpatched = with(&class(), [("/spec/patches", json!([]))]);
    for (pointer, value, cause) in [
        ("/spec/infrastructure/templateRef/kind", json!("OtherTemplate"), "spec.infrastructureRef"),
        ("/spec/controlPlane/templateRef/apiVersion", json!("other.io/v1"), "spec.controlPlaneRef"),
        ("/spec/controlPlane/machineInfrastructure", Value::Null, "to no machine template"),
        (&format!("{workers}/infrastructure/templateRef/kind"), json!("OtherTemplate"), "cannot change from"),
        (&format!("{workers}/class"), json!("renamed"), "\"general\" is not among"),
        (&format!("{workers}/healthCheck"), json!({}), "healthCheck.enabled"),
        (
            &format!("{workers}/metadata"),
            json!({ "annotations": { AUTOSCALER_MIN_SIZE: "1" } }),
            "autoscaler",
        ),
        ("/spec/kubernetesVersions", json!(["v1.34.3"]), "v1.33.4 is not among"),
    ] {
        let edited = with(&unpatched, [(pointer, value)]);
        assert_refused(Stored::of([class(), checked.clone()]).write(&edited), &["Cluster ns/demo", cause]);
        assert_allowed(Stored::of([class()]).write(&edited));
    }
}

#[test]
fn a_class_in_use_may_change_its_templates_their_versions_and_its_bootstrap_provider() {
    let edits = [
        ("/spec/patches", json!([])),
        ("/spec/infrastructure/templateRef/apiVersion", json!(format!("{DEV}/v1"))),
        ("/spec/controlPlane/machineInfrastructure/templateRef/name", json!("larger")),
        ("/spec/workers/machineDeployments/0/bootstrap/templateRef/kind", json!("OtherTemplate")),
    ];
    assert_allowed(in_use().write(&with(&class(), edits)));
}

#[test]
fn a_mistake_can_be_corrected_until_something_is_made_from_it() {
    let typo =
        with(&class(), [("/spec/controlPlane/machineInfrastructure/templateRef/kind", json!("DevTemplate"))]);
    assert_allowed(Stored::of([typo, new_cluster()]).write(&class()));
}

#[test]
fn a_cluster_that_did_not_fit_before_blocks_no_edit() {
    let misfit = with(&cluster(), [("/spec/topology/workers/machineDeployments/0/class", json!("unknown"))]);
    assert_allowed(Stored::of([class(), misfit]).write(&with(&class(), [("/spec/patches", json!([]))])));
}

#[test]
fn an_edit_that_makes_some_clusters_variables_invalid_is_accepted_and_names_them() {
    let with_pods = |pods: u32| {
        with(
            &cluster(),
            [
                ("/metadata/name", json!(format!("c{pods}"))),
                ("/spec/topology/variables/0/value", json!(pods)),
            ],
        )
    };
    let stored = Stored::of([class()].into_iter().chain((200..=207).map(with_pods)));
    let warnings =
        stored.write(&with(&class(), [("/spec/variables/0/schema/openAPIV3Schema/maximum", json!(200))]));
    assert_warned(warnings.clone(), &["ns/c201", "ns/c205", "2 more"]);
    assert!(!warnings.unwrap().concat().contains("c200"));
}

#[test]
fn a_class_is_kept_for_exactly_the_clusters_that_name_it() {
    assert_refused(in_use().delete(&class()), &["used by Cluster ns/demo"]);
    let elsewhere = with(&cluster(), [("/metadata/namespace", json!("team"))]);
    assert_allowed(Stored::of([class(), elsewhere.clone()]).delete(&class()));
    let borrower = with(&elsewhere, [("/spec/topology/classRef/namespace", json!("ns"))]);
    assert_refused(Stored::of([class(), borrower]).delete(&class()), &["used by Cluster team/demo"]);
}

#[test]
fn a_class_in_use_goes_with_a_move_its_namespace_or_its_last_cluster() {
    let moved = with(&class(), [("/metadata/annotations", json!({ DELETE_FOR_MOVE: "" }))]);
    assert_allowed(Stored::of([moved, cluster()]).delete(&class()));
    assert_allowed(in_use().deleting(&cluster()).delete(&class()));

    let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "ns" } });
    let stored = Stored::of([class(), cluster(), namespace.clone()]);
    assert_refused(stored.delete(&class()), &["used by"]);
    assert_allowed(stored.deleting(&namespace).delete(&class()));
}
