use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use keelwright_api::cluster::{Cluster, Machine};
use serde_json::json;

use super::*;
use crate::manifests::cluster_scoped;
use crate::manifests::tests::SAMPLE;

fn theirs<K: keelwright_object::Kind>(name: &str, body: Value) -> Object {
    let mut part = cluster_scoped::<K>(name, body);
    part.set_label(PROVIDER, "cluster-api");
    part
}

fn crd(name: &str, stored: &[&str]) -> Object {
    theirs::<CustomResourceDefinition>(name, json!({ "status": { "storedVersions": stored } }))
}

fn our_crd() -> Object {
    SAMPLE.iter().find(|crd| crd.name() == "clusters.cluster.x-k8s.io").unwrap().clone()
}

fn manager(replicas: u32, arguments: &[&str]) -> Object {
    let template = json!({ "spec": { "containers": [{ "args": arguments }] } });
    theirs::<Deployment>("manager", json!({ "spec": { "replicas": replicas, "template": template } }))
}

fn takeover(parts: &[Object], crds: &[Object]) -> Takeover {
    Takeover::of(parts.to_vec(), crds.to_vec(), &[our_crd().parse().unwrap()], &Shard::default())
}

#[test]
fn what_a_takeover_leaves_behind_calls_for_no_other() {
    let parts = [manager(0, &["--namespace=a"]), inventory::BUILT_IN[0].entry()];
    let again =
        takeover(&parts, &[crd("extensionconfigs.runtime.cluster.x-k8s.io", &["v1beta2"]), our_crd()]);
    assert!(again.is_empty() && again.crds.is_empty() && again.check(false).is_ok());
}

#[test]
fn their_manifests_over_ours_make_a_crd_theirs_again() {
    let mut crd = our_crd();
    assert!(!is_not_marked_as_ours(&crd));
    crd.set_annotation(CA_INJECTION, "capi-system/capi-serving-cert");
    assert!(is_not_marked_as_ours(&crd) && takeover(&[], &[crd.clone()]).covers(&crd));
}

#[test]
fn a_manager_runs_until_its_last_pod_has_ended() {
    let pod = |phase| theirs::<Pod>("manager-x", json!({ "status": { "phase": phase } }));
    let verdict = |parts: &[Object]| takeover(parts, &[]).check(true);
    assert!(
        matches!(verdict(&[manager(1, &[])]), Err(Error::StillRunning(what)) if what == "Deployment manager")
    );
    assert!(matches!(verdict(&[manager(0, &[]), pod("Running")]), Err(Error::StillRunning(_))));
    assert!(verdict(&[manager(0, &[]), pod("Failed")]).is_ok());
}

#[test]
fn a_flag_that_we_lack_needs_consent_and_a_stored_version_that_we_lack_gets_none() {
    let clusters = |stored| [crd("clusters.cluster.x-k8s.io", stored)];
    let narrowed = takeover(&[manager(0, &["--namespace", "a", "--watch-filter="])], &clusters(&["v1beta1"]));
    assert_eq!(narrowed.unsupported.len(), 1);
    assert!(narrowed.to_string().contains("Not supported: Deployment manager has --namespace"));
    assert!(matches!(narrowed.check(false), Err(Error::Unsupported)) && narrowed.check(true).is_ok());

    let verdict = takeover(&[], &clusters(&["v1alpha4", "v1beta1"])).check(true);
    assert!(matches!(verdict, Err(Error::UnknownStoredVersion { version, .. }) if version == "v1alpha4"));
}

#[test]
fn a_manager_may_carry_further_labels_to_nodes_if_we_do_too() {
    let manager =
        manager(0, &["--additional-sync-machine-labels", "a,b", "--additional-sync-machine-annotations="]);
    for (ours, findings) in [("labels=b,c,a", 0), ("labels=a", 1), ("annotations=a,b", 1)] {
        let mut found =
            takeover(std::slice::from_ref(&manager), &[crd("clusters.cluster.x-k8s.io", &["v1beta1"])]);
        found.compare_node_sync(&[format!("--additional-sync-machine-{ours}")]);
        assert_eq!(found.unsupported.len(), findings, "{ours}");
    }
}

#[test]
fn a_manager_may_be_narrowed_as_we_are() {
    let findings = |ours: &str| {
        let shard = Shard { namespace: Some(ours.into()), watch_filter: Some(ours.into()) };
        unsupported::flags(&manager(0, &["--namespace", "a", "--watch-filter=a"]), &shard).len()
    };
    assert_eq!([findings("a"), findings("b")], [0, 2]);
}

#[test]
fn only_a_webhook_that_every_update_must_pass_can_show_that_they_run() {
    let hooks = |field: &str, value: Value| {
        let rule = json!({
            "apiGroups": ["cluster.x-k8s.io"], "apiVersions": ["v1beta2"], "resources": ["clusters"], "operations": ["UPDATE"],
        });
        let mut hook = json!({ "failurePolicy": "Fail", "rules": [rule] });
        hook[field] = value;
        theirs::<ValidatingWebhookConfiguration>("hooks", json!({ "webhooks": [hook] }))
    };
    let (plain, clusters) = (hooks("objectSelector", json!({})), Resource::of::<Cluster>());
    assert!(must_call(&plain, &clusters) && !must_call(&plain, &Resource::of::<Machine>()));
    assert!(!must_call(&hooks("failurePolicy", json!("Ignore")), &clusters));
    assert!(!must_call(&hooks("objectSelector", json!({ "matchLabels": { "a": "b" } })), &clusters));
    assert!(matches!(takeover(&[plain], &[]).check_without_webhooks(), Err(Error::WebhooksNeeded(_))));
}
