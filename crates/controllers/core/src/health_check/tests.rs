use keelwright_api::condition_types::{
    CONTROL_PLANE_INITIALIZED, EXTERNALLY_REMEDIATED, HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED,
    REMOTE_CONNECTION_PROBE,
};
use keelwright_api::labels;
use keelwright_contract::owners;
use keelwright_contract::provider::Contract;
use keelwright_engine::{Step, Verb};
use serde_json::{Value, json};

use super::*;
use crate::machine_deployment::world::merge;
use crate::samples::{at, mark_deleted, object, part, provider_object, reference, steps, waits};

struct Fixture {
    check: MachineHealthCheck,
    cluster: Cluster,
    observed: Observed,
}

fn since(type_: &str, status: &str, seconds: i64) -> Value {
    json!({ "type": type_, "status": status, "lastTransitionTime": at(seconds) })
}

fn conditions(conditions: &[Value]) -> Value {
    json!({ "status": { "conditions": conditions } })
}

fn healthy(name: &str) -> Target {
    let json = json!({
        "metadata": { "generation": 1, "creationTimestamp": at(0) },
        "spec": { "clusterName": "c", "bootstrap": {}, "infrastructureRef": reference("Host") },
        "status": { "observedGeneration": 1, "nodeRef": { "name": name } },
    });
    let node = Some(object(name, conditions(&[since("Ready", "True", 0)])));
    Target { machine: object(name, json), node, host: None }
}

/// Its Node stopped answering at second 100.
fn silent(name: &str) -> Target {
    Target { node: Some(object(name, conditions(&[since("Ready", "Unknown", 100)]))), ..healthy(name) }
}

fn starting(name: &str) -> Target {
    let mut target = Target { node: None, ..healthy(name) };
    merge(&mut target.machine, &json!({ "status": { "nodeRef": null } }));
    target
}

/// Its Node joined at second 200, and its host has not been ready since the given second.
fn unready(name: &str, seconds: i64) -> Target {
    let mut target = with(healthy(name), &conditions(&[since("InfrastructureReady", "False", seconds)]));
    merge(target.node.as_mut().unwrap(), &json!({ "metadata": { "creationTimestamp": at(200) } }));
    target
}

fn with_bootstrap(mut target: Target, reason: &str) -> Target {
    let bootstrap = json!({ "type": "BootstrapCompleted", "status": "False", "reason": reason });
    let host = provider_object("Host", conditions(&[bootstrap]));
    target.host = Some(part(&target.machine, "Host", Some(&host), Contract::V1Beta2));
    target
}

fn with(mut target: Target, patch: &Value) -> Target {
    merge(&mut target.machine, patch);
    target
}

impl Fixture {
    fn new(targets: impl Into<Vec<Target>>) -> Self {
        let checks = json!({
            "unhealthyNodeConditions": [{ "type": "Ready", "status": "Unknown", "timeoutSeconds": 300 }],
            "unhealthyMachineConditions": [
                { "type": "NodeReady", "status": "Unknown", "timeoutSeconds": 200 },
            ],
        });
        let mut cluster: Cluster = object("c", json!({ "spec": {} }));
        merge(
            &mut cluster,
            &conditions(&[
                since("InfrastructureReady", "True", 10),
                since(CONTROL_PLANE_INITIALIZED, "True", 20),
            ]),
        );
        Self {
            check: object("h", json!({ "spec": { "clusterName": "c", "selector": {}, "checks": checks } })),
            cluster,
            observed: Observed {
                targets: targets.into(),
                unreachable: None,
                checks: Vec::new(),
                external: None,
            },
        }
    }

    fn plan(&self, seconds: i64) -> Plan<MachineHealthCheck> {
        let context = Context::new(&self.check, Some(self.cluster.clone()), at(seconds));
        HealthCheckController::plan(&self.check, &self.observed, &context)
    }

    /// Applies a reconcile to the check and its Machines.
    fn reconcile(&mut self, seconds: i64) -> Plan<MachineHealthCheck> {
        let plan = self.plan(seconds);
        for step in plan.steps() {
            if let Step::Write(Write { key, verb: Verb::Patch(_, patch), .. }) = step {
                let target = self.observed.targets.iter_mut().find(|target| target.machine.key() == *key);
                merge(&mut target.unwrap().machine, patch);
            }
        }
        self.check = plan.outcome();
        plan
    }

    /// The reason of a condition of the first Machine.
    fn reason(&self, type_: &str) -> Option<&str> {
        replicas::condition(&self.observed.targets[0].machine, type_).map(|found| found.reason.as_str())
    }

    fn marked(&self) -> usize {
        self.observed.targets.iter().filter(|target| replicas::awaits_remediation(&target.machine)).count()
    }
}

#[test]
fn a_healthy_machine_is_told_so_once() {
    let mut fixture = Fixture::new([healthy("a")]);
    fixture.reconcile(1000);
    assert_eq!(fixture.reason(HEALTH_CHECK_SUCCEEDED), Some("HealthCheckSucceeded"));
    assert_eq!(owners::name_of::<Cluster>(&fixture.check).as_deref(), Some("c"));
    let status = fixture.check.status.as_ref().unwrap();
    assert_eq!(
        (status.expected_machines, status.current_healthy, &status.targets[..]),
        (Some(1), Some(1), &["a".to_owned()][..])
    );
    let again = fixture.plan(2000);
    assert_eq!((steps(&again), again.recheck()), (Vec::new(), None));
}

#[test]
fn each_symptom_marks_the_machine_at_its_deadline_and_not_before() {
    let missed = conditions(&[since("NodeReady", "False", 100)]);
    let provisioned = conditions(&[since("InfrastructureReady", "True", 50)]);
    for (target, deadline, reason) in [
        (silent("a"), 400, "UnhealthyNode"),
        (with(healthy("a"), &conditions(&[since("NodeReady", "Unknown", 100)])), 300, "UnhealthyMachine"),
        (starting("a"), 620, "NodeStartupTimeout"),
        (with(starting("a"), &provisioned), 650, "NodeStartupTimeout"),
        (with(Target { node: None, ..healthy("a") }, &missed), 130, "NodeDeleted"),
    ] {
        let mut fixture = Fixture::new([target]);
        let early = fixture.reconcile(deadline - 1);
        assert_eq!((steps(&early), early.recheck()), (Vec::new(), Some(at(deadline))));
        fixture.reconcile(deadline);
        assert_eq!((fixture.reason(HEALTH_CHECK_SUCCEEDED), fixture.marked()), (Some(reason), 1));
        assert!(fixture.plan(deadline + 1).steps().is_empty());
    }
}

#[test]
fn the_remediate_annotation_marks_the_machine_at_once() {
    let annotation = json!({ "metadata": { "annotations": { annotations::REMEDIATE_MACHINE: "" } } });
    let mut fixture = Fixture::new([with(healthy("a"), &annotation)]);
    fixture.reconcile(30);
    assert_eq!(
        (fixture.reason(HEALTH_CHECK_SUCCEEDED), fixture.marked()),
        (Some("HasRemediateAnnotation"), 1)
    );
}

#[test]
fn a_node_that_only_the_check_has_missed_fails_no_machine() {
    let target = with(Target { node: None, ..healthy("a") }, &conditions(&[since("NodeReady", "True", 0)]));
    let plan = Fixture::new([target]).plan(9000);
    assert_eq!((steps(&plan), plan.recheck()), (Vec::new(), None));
}

#[test]
fn a_failed_bootstrap_is_remediated_whether_or_not_its_node_has_joined() {
    let never_joined = with(starting("a"), &conditions(&[since("InfrastructureReady", "False", 100)]));
    for (target, deadline) in [
        (with_bootstrap(never_joined, "Failed"), 130),
        (with_bootstrap(unready("a", 100), "Failed"), 130),
        (with_bootstrap(unready("a", 5000), "Failed"), 5030),
        (with_bootstrap(unready("a", 100), "NotCompleted"), 800),
        (unready("a", 100), 800),
    ] {
        let mut fixture = Fixture::new([target]);
        let early = fixture.reconcile(deadline - 1);
        assert_eq!((steps(&early), early.recheck()), (Vec::new(), Some(at(deadline))));
        fixture.reconcile(deadline);
        assert_eq!((fixture.reason(HEALTH_CHECK_SUCCEEDED), fixture.marked()), (Some("BootstrapFailed"), 1));
    }
}

#[test]
fn a_host_that_was_ready_once_is_not_taken_for_a_failed_bootstrap() {
    let mut fixture = Fixture::new([unready("a", 5000)]);
    fixture.reconcile(90_000);
    assert_eq!(fixture.reason(HEALTH_CHECK_SUCCEEDED), Some("HealthCheckSucceeded"));
}

#[test]
fn when_all_nodes_fall_silent_only_one_machine_is_replaced_until_a_node_reports() {
    let mut fixture = Fixture::new([silent("a"), silent("b"), silent("c")]);
    assert!(waits(&fixture.reconcile(9000)).starts_with("AllNodesSilent"));
    assert_eq!((fixture.marked(), fixture.reason(OWNER_REMEDIATED)), (1, Some("WaitingForRemediation")));

    fixture.observed.targets.remove(0);
    fixture.reconcile(9100);
    assert_eq!(fixture.marked(), 0, "between the deletion and its replacement");
    fixture.observed.targets.push(starting("d"));
    fixture.reconcile(9200);
    assert!(
        fixture.marked() == 1 && fixture.reason(OWNER_REMEDIATED).is_none(),
        "a replacement that fails goes"
    );

    let node = Some(object("e", conditions(&[since("Ready", "True", 9300)])));
    fixture.observed.targets[2] = Target { node, ..healthy("e") };
    assert_eq!((fixture.reconcile(9301).recheck(), fixture.marked()), (Some(at(9360)), 0));
    assert_eq!((waits(&fixture.reconcile(9360)), fixture.marked()), (String::new(), 2));
}

#[test]
fn the_user_can_have_a_machine_replaced_while_all_nodes_are_silent() {
    let annotation = json!({ "metadata": { "annotations": { annotations::REMEDIATE_MACHINE: "" } } });
    let mut fixture = Fixture::new([silent("a"), silent("b"), with(silent("c"), &annotation)]);
    fixture.reconcile(9000);
    assert!(fixture.marked() == 2 && replicas::awaits_remediation(&fixture.observed.targets[2].machine));
}

#[test]
fn machines_that_have_had_no_chance_to_start_or_to_report_are_not_marked() {
    let excuses: [fn(&mut Fixture); 5] = [
        |fixture| fixture.check.spec.checks.node_startup_timeout_seconds = Some(0),
        |fixture| merge(&mut fixture.cluster, &conditions(&[since("InfrastructureReady", "True", 10)])),
        |fixture| fixture.observed.targets[0].machine.status = None,
        |fixture| mark_deleted(&mut fixture.observed.targets[0].machine),
        |fixture| mark_deleted(&mut fixture.cluster),
    ];
    for excuse in excuses {
        let mut fixture = Fixture::new([starting("a")]);
        excuse(&mut fixture);
        assert!(fixture.plan(9000).steps().is_empty());
    }
}

#[test]
fn a_host_that_has_yet_to_be_restored_does_not_fail_its_machine() {
    for (reason, marked) in [("ObjectDoesNotExist", 0), ("ObjectDeleted", 1)] {
        let mut missing = since("InfrastructureReady", "False", 100);
        missing["reason"] = reason.into();
        let mut target = with(healthy("a"), &conditions(&[missing]));
        target.machine.spec.provider_id = Some("test://1".into());
        let mut fixture = Fixture::new([target]);
        let rule = json!({ "type": "InfrastructureReady", "status": "False", "timeoutSeconds": 60 });
        merge(&mut fixture.check, &json!({ "spec": { "checks": { "unhealthyMachineConditions": [rule] } } }));
        fixture.reconcile(9000);
        assert_eq!(fixture.marked(), marked);
    }
}

#[test]
fn a_failed_machine_promises_a_replacement_only_if_it_has_an_owner() {
    let member = with(silent("b"), &json!({ "metadata": { "labels": { labels::SET_NAME: "s" } } }));
    for (target, ending) in [(silent("a"), "replace it yourself"), (member, "owner is to replace it")] {
        let mut fixture = Fixture::new([target]);
        fixture.reconcile(9000);
        let request = replicas::condition(&fixture.observed.targets[0].machine, OWNER_REMEDIATED).unwrap();
        assert!(request.message.ends_with(ending));
    }
}

#[test]
fn an_unreachable_cluster_marks_nothing() {
    let unknown = with(healthy("c"), &conditions(&[since("NodeReady", "Unknown", 100)]));
    let mut fixture = Fixture::new([
        Target { node: None, ..healthy("a") },
        starting("b"),
        Target { node: None, ..unknown },
    ]);
    fixture.observed.unreachable = Some(Unreachable::NoAnswer { since: at(90), cause: "refused".into() });
    let plan = fixture.reconcile(9000);
    assert!(plan.steps().is_empty() && waits(&plan).ends_with("does not answer: refused"));
}

#[test]
fn time_without_a_connection_does_not_count_against_a_machine() {
    let mut fixture = Fixture::new([
        with(healthy("a"), &conditions(&[since("NodeReady", "Unknown", 100)])),
        starting("b"),
        silent("c"),
    ]);
    for (status, recheck) in [(false, None), (true, Some(at(9200)))] {
        let last_transition_time = serde_json::from_value(json!(at(9000))).unwrap();
        let probe =
            Condition { last_transition_time, ..Condition::new(REMOTE_CONNECTION_PROBE, status, "R") };
        fixture.cluster.status.as_mut().unwrap().conditions.set(probe);
        let plan = fixture.plan(9001);
        assert_eq!((steps(&plan), plan.recheck()), (Vec::new(), recheck));
    }
}

#[test]
fn a_first_control_plane_machine_times_out_unless_the_cluster_is_known_to_have_run() {
    for (has_run, marked) in [(false, 1), (true, 0)] {
        let mut fixture = Fixture::new([with(
            starting("a"),
            &json!({ "metadata": { "labels": { labels::CONTROL_PLANE: "" } } }),
        )]);
        if has_run {
            fixture.reconcile(30);
        }
        merge(&mut fixture.cluster, &conditions(&[since("InfrastructureReady", "True", 10)]));
        fixture.observed.unreachable = Some(Unreachable::NoKubeconfig);
        fixture.reconcile(9000);
        assert_eq!(fixture.marked(), marked);
    }
}

#[test]
fn trigger_limits_stop_remediation_but_not_verdicts() {
    for (trigger, marked, headroom) in [
        (json!({}), 2, 3),
        (json!({ "unhealthyLessThanOrEqualTo": 3 }), 2, 1),
        (json!({ "unhealthyLessThanOrEqualTo": 1 }), 0, 0),
        (json!({ "unhealthyLessThanOrEqualTo": "40%" }), 2, 0),
        (json!({ "unhealthyLessThanOrEqualTo": "39%" }), 0, 0),
        (json!({ "unhealthyInRange": "[2-4]", "unhealthyLessThanOrEqualTo": 0 }), 2, 2),
        (json!({ "unhealthyInRange": "[3-4]" }), 0, 0),
        (json!({ "unhealthyInRange": "[4-1]" }), 0, 0),
    ] {
        let mut fixture = Fixture::new([silent("a"), silent("b"), healthy("c"), healthy("d"), healthy("e")]);
        merge(&mut fixture.check, &json!({ "spec": { "remediation": { "triggerIf": trigger } } }));
        let plan = fixture.reconcile(9000);
        let status = fixture.check.status.as_ref().unwrap();
        assert_eq!((fixture.marked(), status.remediations_allowed), (marked, Some(headroom)), "{trigger}");
        assert_eq!(
            [status.conditions.is_true("RemediationAllowed"), plan.waits().is_empty()],
            [marked > 0; 2]
        );
        assert_eq!(fixture.reason(HEALTH_CHECK_SUCCEEDED), Some("UnhealthyNode"));
    }
}

#[test]
fn a_machine_that_recovers_is_no_longer_marked() {
    let mut fixture = Fixture::new([silent("a")]);
    fixture.reconcile(9000);
    fixture.observed.targets[0].node = healthy("a").node;
    fixture.reconcile(9001);
    assert_eq!(
        (fixture.reason(HEALTH_CHECK_SUCCEEDED), fixture.reason(OWNER_REMEDIATED)),
        (Some("HealthCheckSucceeded"), None)
    );
}

#[test]
fn overlapping_checks_do_not_undo_each_other() {
    let mut fixture = Fixture::new([silent("a")]);
    let [strict, mut twin, mut lenient] = [(); 3].map(|()| fixture.check.clone());
    twin.metadata.name = Some("i".into());
    lenient.metadata.name = Some("j".into());
    lenient.spec.checks.unhealthy_node_conditions.clear();
    fixture.observed.checks = vec![strict, twin.clone(), lenient.clone()];
    fixture.reconcile(9000);
    for other in [twin, lenient] {
        fixture.check = other;
        assert!(fixture.plan(9001).steps().is_empty());
    }
}

#[test]
fn external_remediation_is_requested_once_and_withdrawn_on_recovery() {
    let mut fixture = Fixture::new([silent("a")]);
    let reference = json!({ "apiVersion": "provider.test/v1", "kind": "RebootTemplate", "name": "a" });
    let reference = serde_json::from_value(reference).unwrap();
    fixture.observed.external = Some(External { reference, template: None, requests: [].into() });
    assert_eq!(
        waits(&fixture.reconcile(9000)),
        "RemediationTemplateNotFound: RebootTemplate a does not exist"
    );

    let template =
        provider_object("RebootTemplate", json!({ "spec": { "template": { "spec": { "hard": true } } } }));
    fixture.observed.external.as_mut().unwrap().template = Some(template);
    let plan = fixture.reconcile(9001);
    let Some(Step::Write(create)) = plan.steps().last() else { panic!("no request") };
    let request = create.created().unwrap();
    assert_eq!(
        (owners::name_of::<Machine>(&request).as_deref(), request.field("/spec/hard")),
        (Some("a"), Some(true))
    );
    assert_eq!((fixture.reason(EXTERNALLY_REMEDIATED), fixture.marked()), (Some("WaitingForRemediation"), 0));

    fixture.observed.external.as_mut().unwrap().requests.insert("a".into(), request);
    assert!(fixture.plan(9002).steps().is_empty());
    fixture.observed.targets[0].node = healthy("a").node;
    assert_eq!(steps(&fixture.reconcile(9003)).last().unwrap(), "delete Reboot ns/a");
    assert_eq!(fixture.reason(EXTERNALLY_REMEDIATED), None);
}
