use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use keelwright_api::addons::{ResourceKind, ResourceRef};
use keelwright_engine::state::STATE_ANNOTATION;
use keelwright_engine::{Step, Verb};
use serde_json::{Value, from_value, json};

use super::binding::{self, Attempt};
use super::delivery::{Delivery, overwrite};
use super::source::Contents;
use super::*;

const MANIFEST: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: inner}}";

fn cluster() -> Cluster {
    let (labels, annotations) = (json!({ "cni": "yes" }), json!({ "keelwright.io/binding-seen": "1" }));
    let metadata = json!({ "name": "east", "namespace": "ns", "uid": "1", "labels": labels, "annotations": annotations });
    from_value(json!({ "metadata": metadata, "spec": {} })).unwrap()
}

fn set(strategy: &str) -> ClusterResourceSet {
    let spec = json!({
        "clusterSelector": { "matchLabels": { "cni": "yes" } },
        "resources": [{ "kind": "ConfigMap", "name": "cni" }],
        "strategy": strategy,
    });
    from_value(json!({ "metadata": { "name": "network", "namespace": "ns", "uid": "2" }, "spec": spec }))
        .unwrap()
}

fn contents(data: Value) -> Contents {
    Contents::of_config_map(
        from_value::<ConfigMap>(json!({ "metadata": { "name": "cni" }, "data": data })).unwrap(),
    )
}

fn sources(manifest: &str) -> Vec<Source> {
    let reference = ResourceRef { kind: ResourceKind::ConfigMap, name: "cni".into() };
    vec![Source { reference, found: Ok(contents(json!({ "a": manifest }))) }]
}

/// A binding, what its controller sees, and the clock.
struct Fixture {
    binding: ClusterResourceSetBinding,
    seen: binding::Observed,
    now: Timestamp,
}

impl Fixture {
    fn new(strategy: &str) -> Self {
        let sets = vec![(set(strategy), sources(MANIFEST))];
        let seen = binding::Observed { sets, is_reachable: true, ..Default::default() };
        let mut binding = new_binding(&cluster(), &set(strategy));
        binding.metadata.uid = Some("3".into());
        Self { binding, seen, now: Timestamp::UNIX_EPOCH }
    }

    /// Gives the binding a reconcile in which every delivery ends like this, and returns how many there were.
    fn reconcile(&mut self, outcome: Result<(), &str>) -> usize {
        let context = Context::new(&self.binding, Some(cluster()), self.now);
        let plan = BindingController::plan(&self.binding, &self.seen, &context);
        for step in plan.steps() {
            let Step::Act(Delivery { address, hash, .. }) = step else { unreachable!("{step}") };
            let attempt = Attempt {
                hash: hash.clone(),
                outcome: outcome.map_err(Into::into),
                at: self.now,
                failures: 0,
            };
            self.seen.attempts.insert(address.clone(), attempt);
        }
        self.binding = plan.outcome();
        plan.steps().len()
    }

    fn lack(&self) -> Option<String> {
        let (set, sources) = &self.seen.sets[0];
        lack(set, sources, Some(&self.binding))
    }
}

#[test]
fn only_reconcile_applies_a_resource_again_when_it_changes() {
    for (strategy, again) in [("ApplyOnce", 0), ("Reconcile", 1)] {
        let mut fixture = Fixture::new(strategy);
        assert_eq!([fixture.reconcile(Ok(())), fixture.reconcile(Ok(()))], [1, 0]);
        fixture.seen.attempts.clear();
        assert_eq!((fixture.reconcile(Ok(())), fixture.lack()), (0, None), "the record outlasts a restart");
        fixture.seen.sets[0].1 = sources(&MANIFEST.replace("inner", "other"));
        assert_eq!([fixture.reconcile(Ok(())), fixture.reconcile(Ok(()))], [again, 0], "{strategy}");
    }
}

#[test]
fn an_obstacle_is_named_until_it_goes() {
    let mut fixture = Fixture::new("ApplyOnce");
    fixture.seen.is_reachable = false;
    assert_eq!(fixture.reconcile(Ok(())), 0);
    assert_eq!(fixture.lack().unwrap(), "ConfigMap cni: its API server does not answer yet");

    fixture.seen.is_reachable = true;
    assert_eq!([fixture.reconcile(Err("forbidden")), fixture.reconcile(Ok(()))], [1, 0]);
    assert_eq!(fixture.lack().unwrap(), "ConfigMap cni: forbidden");
    fixture.now += SignedDuration::from_secs(5);
    assert_eq!([fixture.reconcile(Ok(())), fixture.reconcile(Ok(()))], [1, 0]);
    assert_eq!(fixture.lack(), None);
}

#[test]
fn a_deleted_set_goes_once_no_binding_lists_it_and_a_missing_one_stays_listed() {
    let mut fixture = Fixture::new("ApplyOnce");
    assert_eq!([fixture.reconcile(Ok(())), fixture.reconcile(Ok(()))], [1, 0]);
    let (mut set, _) = fixture.seen.sets.remove(0);
    fixture.reconcile(Ok(()));
    set.metadata.deletion_timestamp = Some(from_value(json!("2026-01-01T00:00:00Z")).unwrap());
    let releases = |fixture: &Fixture| {
        let seen =
            Observed { bindings: [("east".into(), fixture.binding.clone())].into(), ..Observed::default() };
        SetController::plan(&set, &seen, &Context::new(&set, None, fixture.now)).releases()
    };
    assert!(!releases(&fixture));
    fixture.seen.sets.push((set.clone(), Vec::new()));
    fixture.reconcile(Ok(()));
    assert!(releases(&fixture));
}

#[test]
fn a_paused_cluster_gets_no_binding() {
    let set = set("ApplyOnce");
    let plan = |is_paused| {
        let clusters = vec![Member { cluster: cluster(), is_paused }];
        let seen = Observed { clusters, sources: sources(MANIFEST), ..Observed::default() };
        SetController::plan(&set, &seen, &Context::new(&set, None, Timestamp::UNIX_EPOCH))
    };
    let creates =
        |is_paused| plan(is_paused).steps().iter().filter(|step| matches!(step, Step::Write(_))).count();
    assert_eq!([creates(false), creates(true)], [1, 0]);
    assert_eq!(plan(true).waits()[0].message, "Cluster east is paused, and lacks ConfigMap cni");
}

#[test]
fn a_restored_cluster_waits_for_the_binding_that_it_had_and_a_deleted_binding_is_made_again() {
    let creates = |cluster: &Cluster, set: &ClusterResourceSet| {
        let clusters = vec![Member { cluster: cluster.clone(), is_paused: false }];
        let seen = Observed { clusters, ..Observed::default() };
        let plan = SetController::plan(set, &seen, &Context::new(set, None, Timestamp::UNIX_EPOCH));
        assert_eq!(
            plan.steps().is_empty(),
            plan.waits().iter().any(|wait| wait.reason == "RestoreIncomplete")
        );
        plan.steps().len() == 1
    };
    let (mut set, mut restored) = (set("ApplyOnce"), cluster());
    let state = json!({ "format": 1, "of": "Cluster/ns/east", "identity": "1", "uid": "1" });
    restored.set_annotation(STATE_ANNOTATION, state.to_string());
    assert!(creates(&restored, &set));

    restored.metadata.uid = Some("new".into());
    assert!(!creates(&restored, &set));
    let mut never_bound = restored.clone();
    never_bound.remove_annotation("keelwright.io/binding-seen");
    assert!(creates(&never_bound, &set));
    set.set_annotation(RESTORE_COMPLETE, "true");
    assert!(creates(&restored, &set));
}

#[test]
fn the_sets_own_the_binding_and_the_cluster_only_when_there_is_none() {
    let mut fixture = Fixture::new("ApplyOnce");
    let owners = |fixture: &mut Fixture| {
        fixture.reconcile(Ok(()));
        Vec::from_iter(owners::all(&fixture.binding.metadata).into_iter().map(|owner| owner.name))
    };
    owners::add(&mut fixture.binding, &cluster());
    assert_eq!(owners(&mut fixture), ["network"]);
    fixture.seen.sets[0].0.metadata.deletion_timestamp =
        Some(from_value(json!("2026-01-01T00:00:00Z")).unwrap());
    assert_eq!(owners(&mut fixture), ["east"]);
}

#[test]
fn the_binding_of_an_earlier_cluster_of_the_same_name_is_deleted_and_a_restored_one_is_kept() {
    let mut fixture = Fixture::new("ApplyOnce");
    assert_eq!([fixture.reconcile(Ok(())), fixture.reconcile(Ok(()))], [1, 0]);
    let deletes = |binding: &ClusterResourceSetBinding, cluster: &Cluster| {
        let context = Context::new(binding, Some(cluster.clone()), fixture.now);
        let plan = BindingController::plan(binding, &fixture.seen, &context);
        matches!(plan.steps(), [Step::Write(Write { verb: Verb::Delete, .. })])
    };
    let mut restored = cluster();
    restored.metadata.uid = Some("new".into());
    assert!(!deletes(&fixture.binding, &restored));
    let mut namesake = restored.clone();
    namesake.remove_annotation("keelwright.io/binding-seen");
    assert!(deletes(&fixture.binding, &namesake));

    let mut owned_by_the_earlier = new_binding(&cluster(), &set("ApplyOnce"));
    owners::add(&mut owned_by_the_earlier, &cluster());
    assert!(deletes(&owned_by_the_earlier, &namesake));
}

#[test]
fn values_may_hold_documents_lists_and_arrays_and_what_others_need_comes_first() {
    let object = |kind: &str| json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": "n" } });
    let data = json!({
        "a": format!("\u{feff}{}\r\n---\r\n# nothing\r\n---\r\n{}", object("Pod"), object("Secret")),
        "b": json!([object("Service")]).to_string(),
        "c": json!({ "kind": "List", "items": [object("Namespace")] }).to_string(),
    });
    assert_eq!(contents(data).objects().unwrap(), ["Namespace", "Secret", "Pod", "Service"].map(object));
    assert!(
        contents(json!({ "a": "hunter2: [" }))
            .objects()
            .unwrap_err()
            .to_string()
            .starts_with("its key a, line ")
    );
    assert!(
        contents(json!({ "a": "hunter2" })).objects().unwrap_err().to_string().ends_with("a kind or a name")
    );
}

#[test]
fn the_hash_is_that_of_the_values_in_the_order_of_their_keys() {
    let of_abc = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(contents(json!({ "z": "bc", "y": "a" })).hash, of_abc);
}

#[test]
fn a_secret_of_another_type_is_never_sent() {
    let secret: Secret = from_value(json!({ "metadata": { "name": "east-ca" }, "type": "Opaque" })).unwrap();
    assert_eq!(Contents::of_secret(secret).err().unwrap().reason, "WrongSecretType");
}

#[test]
fn overwriting_drops_old_content_and_keeps_the_metadata_of_others() {
    let live = json!({
        "metadata": { "resourceVersion": "7", "labels": { "theirs": "x" }, "finalizers": ["theirs"] },
        "data": { "old": "1", "same": "2" },
        "status": { "ready": true },
    });
    let wanted = json!({ "metadata": { "labels": { "ours": "y" } }, "data": { "same": "2", "new": "3" } });
    let patch = json!({
        "metadata": { "resourceVersion": "7", "labels": { "ours": "y" } },
        "data": { "old": null, "new": "3" },
    });
    assert_eq!(overwrite(live, wanted), patch);
}
