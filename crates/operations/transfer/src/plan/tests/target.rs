use std::collections::BTreeSet;

use keelwright_engine::restore::{self};
use keelwright_object::Object;
use serde_json::json;

use super::{names, select};
use crate::graph::Graph;
use crate::plan::preflight::{Placement, Providers, missing_kinds, missing_providers, place};
use crate::plan::removal::removable;
use crate::plan::target_copy::{TargetCopy, Uids};
use crate::plan::{ObjectsToCopy, Origin};
use crate::testing::{catalog, catalog_with, objects};
use crate::{Id, hold};

fn saved(text: &str, origin: Origin) -> ObjectsToCopy {
    ObjectsToCopy { graph: Graph::new(objects(text)), shared: BTreeSet::new(), origin }
}

fn place_beside(to_copy: &ObjectsToCopy, there: &str) -> Placement {
    place(
        to_copy,
        &objects(there).into_iter().map(|object| (Id::of(&object), object)).collect(),
        &BTreeSet::new(),
    )
}

fn with_state(kind: &str, name: &str, identity: &str) -> String {
    let with_state = json!({ "format": 1, "of": format!("{kind}/ns/{name}"), "identity": identity, "uid": format!("uid-{name}") });
    format!("{kind} {name} {{metadata: {{annotations: {{keelwright.io/notes: '{with_state}'}}}}}}")
}

fn copy_of<'a>(to_copy: &'a ObjectsToCopy, name: &str, uids: &Uids) -> TargetCopy<'a> {
    TargetCopy::new(
        to_copy.graph.vertices().find(|vertex| vertex.id.name == name).unwrap(),
        to_copy,
        "move",
        uids,
    )
}

#[test]
fn a_missing_crd_version_or_provider_is_named() {
    let to_copy = select("Cluster a\nTemplate t <Cluster/a\nTemplate u <Cluster/a\nIPPool p", None).to_copy;
    assert_eq!(missing_kinds(&to_copy, &catalog()), [""; 0]);
    let target = catalog_with(|crd| match crd["spec"]["names"]["kind"].as_str() {
        Some("Template") => crd["spec"]["versions"][0]["name"] = "v2".into(),
        Some("IPPool") => crd["spec"]["versions"][0]["served"] = false.into(),
        _ => {}
    });
    let [version, crd] = &missing_kinds(&to_copy, &target)[..] else { unreachable!() };
    assert!(version.contains("does not serve Template at infrastructure.cluster.x-k8s.io/v1;"), "{version}");
    assert!(crd.contains("no CRD for IPPool.ipam.metal3.io"), "{crd}");

    let providers = |all: &[(&str, &str)]| {
        all.iter().map(|(name, at)| (name.to_string(), at.parse().ok())).collect::<Providers>()
    };
    let source =
        providers(&[("cluster", "1.14.0"), ("infrastructure", "0.10.0"), ("ipam", ""), ("unused", "")]);
    let missing = |target| missing_providers(&to_copy, &catalog(), &source, &providers(target));
    assert_eq!(missing(&[("cluster", ""), ("infrastructure", "0.10.0"), ("ipam", "1.0.0")]), [""; 0]);
    let [older, absent] = &missing(&[("cluster", "1.15.0"), ("infrastructure", "0.9.0")])[..] else {
        unreachable!()
    };
    assert!(
        older.contains("infrastructure is at v0.9.0") && absent.contains("provider ipam"),
        "{older}\n{absent}"
    );
}

#[test]
fn a_move_reuses_what_is_equal_and_overwrites_nothing() {
    let fleet = "Cluster a {spec: {topology: {classRef: {name: class}}}}
                 ClusterClass class {spec: {size: 1}}
                 Secret a-ca {data: {k: YQ==}}
                 Identity /identity {spec: {user: here}}";
    let to_copy = select(fleet, Some("a")).to_copy;
    let reused = place_beside(
        &to_copy,
        "ClusterClass class {spec: {size: 1}, status: {}}\nIdentity /identity {spec: {user: there}}",
    );
    assert_eq!((names(&reused.already_there), reused.to_make.len()), ("class identity".into(), 2));
    assert_eq!((reused.warnings.len(), reused.obstacles.len()), (1, 0));

    for there in [
        "ClusterClass class {spec: {size: 2}}",
        "Secret a-ca {data: {k: Yg==}}",
        fleet.lines().next().unwrap(),
    ] {
        assert_eq!(place_beside(&to_copy, there).obstacles.len(), 1, "{there}");
    }
}

#[test]
fn a_restore_brings_nothing_back_into_a_cluster_or_pool_that_still_exists() {
    let (cluster, pool) = (with_state("Cluster", "a", "one"), with_state("IPPool", "pool", "two"));
    let parts = "Machine replaced <Cluster/a\nIPClaim released {spec: {pool: {name: pool}}}\nCluster lost\nMachine part <Cluster/lost";
    let to_copy = saved(&format!("{cluster}\n{pool}\n{parts}"), Origin::WholeBackup);
    let placement = place_beside(&to_copy, &format!("{cluster}\n{pool}"));
    assert_eq!(names(placement.to_make.iter().map(|position| &to_copy.graph[*position].id)), "lost part");
    assert_eq!(names(placement.outdated.iter().map(|left| &left.object)), "released replaced");
    assert_eq!(placement.obstacles, [""; 0]);

    let same_name = place_beside(&to_copy, &with_state("Cluster", "a", "another"));
    assert_eq!(same_name.obstacles, ["the target already has another Cluster ns/a"]);
    let claimant = saved(
        &format!("{pool}\nCluster b\nIPClaim c <Cluster/b {{spec: {{pool: {{name: pool}}}}}}"),
        Origin::WholeBackup,
    );
    assert!(place_beside(&claimant, &pool).obstacles[0].contains("may have given its address away"));
}

#[test]
fn a_copy_has_its_owners_new_uids_in_its_references_and_in_its_field_ownership() {
    let fields = r#"{"f:metadata": {"f:ownerReferences": {"k:{\"uid\":\"uid-a\"}": {}}}}"#;
    let entry = format!("{{manager: capi-topology, operation: Apply, fieldsV1: {fields}}}");
    let to_copy = saved(
        &format!("Machine m <Cluster/a <Certificate/stays {{metadata: {{managedFields: [{entry}]}}}}"),
        Origin::Move,
    );
    let target_copy = copy_of(&to_copy, "m", &[(Id::of(&objects("Cluster a")[0]), "new".into())].into());
    let owners = target_copy.wanted.metadata.owner_references.iter().flatten();
    assert_eq!(owners.map(|owner| (&*owner.name, &*owner.uid)).collect::<Vec<_>>(), [("a", "new")]);

    let patch = target_copy.ownership_patch(&target_copy.wanted).unwrap();
    let owned = &patch["metadata"]["managedFields"][0]["fieldsV1"]["f:metadata"]["f:ownerReferences"];
    assert_eq!(*owned, json!({ r#"k:{"uid":"new"}"#: {} }));
    assert_eq!(target_copy.ownership_patch(&to_copy.graph[0].object), None);
}

#[test]
fn only_what_was_observed_of_the_current_generation_counts_as_observed_in_the_copy() {
    let status = "{observedGeneration: 1, conditions: [{type: Paused, observedGeneration: 7}]}";
    let to_copy =
        saved(&format!("Machine m {{metadata: {{generation: 7}}, status: {status}}}"), Origin::Move);
    let wanted = json!({ "conditions": [{ "type": "Paused", "observedGeneration": 1 }] });
    assert_eq!(copy_of(&to_copy, "m", &Uids::new()).status(Some(1)), Some(wanted));
}

#[test]
fn whatever_no_cluster_stops_arrives_held_and_only_a_complete_set_ends_the_wait_for_children() {
    let fleet = format!(
        "{}\nMachine member <Cluster/a\nMachine stray\nIPPool pool\nClusterClass class\nSecret s",
        with_state("Cluster", "a", "one")
    );
    let having = |origin, test: fn(&Object) -> bool| {
        let to_copy = saved(&fleet, origin);
        let fits = |id: &&Id| test(&copy_of(&to_copy, &id.name, &Uids::new()).wanted);
        names(to_copy.graph.vertices().map(|vertex| &vertex.id).filter(fits))
    };
    assert_eq!(having(Origin::Directory, hold::is_paused), "a class pool stray");
    let is_overridden = |copy: &Object| restore::is_overridden(copy);
    assert_eq!([Origin::Move, Origin::Directory].map(|origin| having(origin, is_overridden)), ["a", ""]);
}

#[test]
fn verification_allows_defaults_and_names_a_lost_field_without_its_value() {
    let machine =
        |rest: &str| format!("Secret s {{metadata: {{labels: {{l: v}}, finalizers: [f]}}, {rest}}}");
    let to_copy = saved(&machine("data: {a: [{b: private}]}"), Origin::Move);
    let difference = |live: &str| copy_of(&to_copy, "s", &Uids::new()).difference(&objects(live)[0]);
    assert_eq!(difference(&machine("data: {a: [{b: private, default: 1}]}")), None);
    assert_eq!(difference(&machine("data: {a: [{}]}")).unwrap(), ".data.a[0].b");
    assert_eq!(
        difference(&machine("data: {a: [{b: private}]}").replace("[f]", "[]")).unwrap(),
        ".metadata.finalizers"
    );
    assert_eq!(
        difference(&machine("data: {a: [{b: private}]}").replace("l: v", "")).unwrap(),
        ".metadata.labels.l"
    );
}

#[test]
fn a_deleted_key_pair_comes_back_only_into_the_cluster_that_still_trusts_it() {
    let kubeconfig = |authority: &str| {
        let text = format!("clusters: [{{cluster: {{certificate-authority-data: {authority}}}}}]");
        let value = json!(k8s_openapi::ByteString(text.into()));
        format!("Secret a-kubeconfig {{type: cluster.x-k8s.io/secret, data: {{value: {value}}}}}")
    };
    let (ours, theirs) = (with_state("Cluster", "a", "one"), "Cluster a".to_owned());
    let recreated = "Cluster a {spec: {}}";
    let (sa, deleting) =
        ("Secret a-sa {data: {k: YQ==}}", "{metadata: {deletionTimestamp: '2030-01-01T00:00:00Z', ");
    for (cluster, there, restored, obstacle) in [
        (&ours, ours.clone(), "a-ca a-sa", ""),
        (&ours, format!("{ours}\n{sa}\n{}", kubeconfig("a")), "a-ca", ""),
        (&ours, format!("{ours}\nSecret a-sa {{data: {{k: Yg==}}}}"), "", "a-sa has changed since"),
        (&ours, format!("{ours}\n{sa}\n{}", kubeconfig("b")), "", "a-kubeconfig has changed since"),
        (&ours, ours.replacen("{metadata: {", deleting, 1), "", "is being deleted"),
        (&theirs, format!("{recreated}\n{sa}"), "a-ca", ""),
        (&theirs, recreated.into(), "", "nothing shows"),
    ] {
        let parts = format!("Secret a-ca\n{sa}\n{}\nSecret a-other <Cluster/a", kubeconfig("a"));
        let to_copy = saved(&format!("{cluster}\n{parts}"), Origin::WholeBackup);
        let live = objects(&there).into_iter().map(|mut object| {
            object.metadata.uid = Some("new".into());
            (Id::of(&object), object)
        });
        let placement = place(&to_copy, &live.collect(), &BTreeSet::new());
        assert_eq!(
            names(placement.to_make.iter().map(|position| &to_copy.graph[*position].id)),
            restored,
            "{there}"
        );
        let left = placement.outdated.iter().find(|left| left.object.name == "a-ca");
        assert!(left.map_or(obstacle.is_empty(), |left| left.reason.contains(obstacle)), "{there}: {left:?}");
    }
}

#[test]
fn a_name_in_the_journal_is_no_permission_to_overwrite_or_remove_what_is_not_a_copy() {
    let mut live = objects(
        "Cluster copy
         Machine copied <Cluster/copy
         Cluster applied {spec: {secretRef: {name: login}}}
         Machine working <Cluster/applied
         Secret login
         Secret unused
         Cluster living
         Secret living-ca",
    );
    hold::place(&mut live[0], "move");
    let made: BTreeSet<_> = live.iter().map(Id::of).filter(|id| id.name != "living").collect();
    let graph = Graph::new(live.clone());
    let copies = removable(&graph, &made, "move");
    assert_eq!(names(copies.iter().map(|position| &graph[*position].id)), "copied copy unused");

    let live = live.into_iter().map(|object| (Id::of(&object), object)).collect();
    let placement = place(&saved("Cluster copy\nCluster applied", Origin::Move), &live, &made);
    assert_eq!(placement.obstacles, ["the target already has another Cluster ns/applied"]);
}
