use keelwright_api::annotations::{self, DEFER_UPGRADE, HOLD_UPGRADE_SEQUENCE, UPGRADE_CONCURRENCY};
use keelwright_api::cluster::{ClusterClassSpec, MachineDeployment, MachineSet};
use keelwright_api::labels;
use keelwright_engine::Wait;
use keelwright_object::ApiObject;

use super::*;
use crate::cluster::current::ClusterObjects;
use crate::cluster::upgrade::Upgrade;

/// A cluster whose control plane and worker groups do at once what they are told.
struct TestCluster {
    cluster: Cluster,
    class: ClusterClassSpec,
    control_plane: Object,
    objects: ClusterObjects,
}

impl TestCluster {
    /// Each entry has a name, and an annotation unless that is empty.
    fn new(from: &str, to: &str, entries: &[(&str, &str)]) -> Self {
        let entry = |(name, annotation): &(&str, &str)| json!({ "name": name, "class": "small", "metadata": { "annotations": { *annotation: "" } } });
        let workers = json!({ "machineDeployments": entries.iter().map(entry).collect::<Vec<_>>() });
        let mut objects = ClusterObjects::default();
        for (name, _) in entries {
            let mut deployment = MachineDeployment::new(name, Default::default());
            deployment.set_label(labels::TOPOLOGY_OWNED, "");
            deployment.set_label(labels::TOPOLOGY_DEPLOYMENT_NAME, *name);
            deployment.spec.template.spec.version = Some(from.into());
            deployment.status.get_or_insert_default().observed_generation = Some(1);
            objects.deployments.push(deployment);
        }
        let control_plane = json!({ "metadata": { "name": "cp" }, "spec": { "version": from }, "status": { "version": from } });
        Self {
            cluster: cluster(json!({ "version": to, "workers": workers })),
            class: ClusterClassSpec::default(),
            control_plane: object("Brain", control_plane),
            objects,
        }
    }

    fn listing(mut self, versions: &[&str]) -> Self {
        self.class.kubernetes_versions = versions.iter().map(ToString::to_string).collect();
        self
    }

    fn upgrade(&self) -> Result<Upgrade, Wait> {
        let topology = self.cluster.spec.topology.as_ref().unwrap();
        Upgrade::of(&self.cluster, topology, &self.class, Some(&self.control_plane), &self.objects)
    }

    /// Hands out the versions that are due, and says who got which. No Machine is replaced yet.
    fn reconcile(&mut self) -> Vec<String> {
        let upgrade = self.upgrade().unwrap();
        self.cluster.set_annotation(annotations::UPGRADE_STEP, upgrade.step.unwrap_or_default());
        let mut changes = Vec::new();
        let given = &mut self.control_plane.body["spec"]["version"];
        if let Some(version) = upgrade.control_plane.filter(|version| given != version) {
            changes.push(format!("cp {version}"));
            *given = version.into();
        }
        for deployment in &mut self.objects.deployments {
            let due = upgrade.workers.get(deployment.name()).cloned();
            if due.is_some() && due != deployment.spec.template.spec.version {
                let mut old = MachineSet { metadata: deployment.metadata.clone(), ..MachineSet::default() };
                old.spec.template = deployment.spec.template.clone();
                self.objects.sets.push(old);
                changes.push(format!("{} {}", deployment.name(), due.as_deref().unwrap()));
                deployment.spec.template.spec.version = due;
            }
        }
        changes
    }

    /// The waves of the upgrade. Nothing may start while a wave's Machines are being replaced.
    fn waves(&mut self) -> Vec<String> {
        let mut waves = Vec::new();
        loop {
            let wave = self.reconcile();
            if wave.is_empty() {
                return waves;
            }
            assert_eq!(self.reconcile(), [""; 0], "after {wave:?}");
            assert!(!self.upgrade().unwrap().waits.is_empty(), "{wave:?} is not reported");
            self.control_plane.body["status"]["version"] = self.control_plane.body["spec"]["version"].clone();
            self.objects.sets.clear();
            waves.push(wave.join(", "));
        }
    }

    fn waits(&self) -> Vec<String> {
        self.upgrade()
            .unwrap()
            .waits
            .iter()
            .map(|wait| format!("{}: {}", wait.reason, wait.message))
            .collect()
    }
}

const THREE: [(&str, &str); 3] = [("a", ""), ("b", ""), ("c", "")];

#[test]
fn the_control_plane_goes_first_and_then_one_group_at_a_time() {
    let mut test = TestCluster::new("v1.33.4", "v1.34.3", &THREE);
    assert_eq!(test.waves(), ["cp v1.34.3", "a v1.34.3", "b v1.34.3", "c v1.34.3"]);
    assert_eq!(test.waits(), [""; 0]);
    assert_eq!(test.upgrade().unwrap().step, None);
}

#[test]
fn the_concurrency_annotation_lets_groups_go_together() {
    let mut test = TestCluster::new("v1.34.1", "v1.34.3", &THREE);
    test.cluster.set_annotation(UPGRADE_CONCURRENCY, "2");
    assert_eq!(test.waves(), ["cp v1.34.3", "a v1.34.3, b v1.34.3", "c v1.34.3"]);
    test.cluster.set_annotation(UPGRADE_CONCURRENCY, "0");
    assert!(test.upgrade().unwrap_err().message.contains(UPGRADE_CONCURRENCY));
}

#[test]
fn defer_keeps_one_group_back_and_hold_all_that_follow() {
    let rows = [
        (DEFER_UPGRADE, &["cp v1.34.3", "a v1.34.3", "c v1.34.3"][..], "MachineDeployment b is"),
        (HOLD_UPGRADE_SEQUENCE, &["cp v1.34.3", "a v1.34.3"], "MachineDeployments b, c is"),
    ];
    for (annotation, waves, named) in rows {
        let mut test = TestCluster::new("v1.33.4", "v1.34.3", &[("a", ""), ("b", annotation), ("c", "")]);
        assert_eq!(test.waves(), waves);
        let [wait] = &test.waits()[..] else { panic!("{:?}", test.waits()) };
        assert!(wait.starts_with("MachineDeploymentsUpgradeDeferred") && wait.contains(named), "{wait}");
    }
}

const LISTED: [&str; 8] =
    ["v1.30.0", "v1.30.5", "v1.31.0", "v1.31.2", "v1.32.1", "v1.33.4", "v1.34.1", "v1.34.3"];

#[test]
fn a_long_upgrade_stops_at_each_minor_release_and_workers_only_where_they_must() {
    let mut test = TestCluster::new("v1.30.0", "v1.34.3", &[("a", "")]).listing(&LISTED);
    assert_eq!(test.upgrade().unwrap().workers_plan.len(), 2);
    assert_eq!(
        test.waves(),
        ["cp v1.31.2", "cp v1.32.1", "cp v1.33.4", "a v1.33.4", "cp v1.34.3", "a v1.34.3"]
    );

    let mut test = TestCluster::new("v1.31.0", "v1.34.1", &[("a", "")]).listing(&LISTED);
    assert_eq!(test.waves(), ["cp v1.32.1", "cp v1.33.4", "cp v1.34.1", "a v1.34.1"]);
}

#[test]
fn what_is_rolling_to_an_intermediate_version_still_takes_corrections() {
    let mut test = TestCluster::new("v1.32.1", "v1.34.3", &[]).listing(&LISTED);
    test.reconcile();
    assert_eq!(test.upgrade().unwrap().control_plane.as_deref(), Some("v1.33.4"));

    let mut test = TestCluster::new("v1.33.4", "v1.34.3", &[("a", "")]).listing(&LISTED);
    test.objects.deployments[0].spec.template.spec.version = Some("v1.30.0".into());
    assert_eq!(test.reconcile(), ["a v1.33.4"]);
    assert_eq!(test.upgrade().unwrap().workers["a"], "v1.33.4");
}

#[test]
fn a_deferred_group_stops_the_control_plane_before_it_is_left_too_far_behind() {
    let mut test =
        TestCluster::new("v1.30.0", "v1.34.3", &[("a", DEFER_UPGRADE), ("b", "")]).listing(&LISTED);
    assert_eq!(test.waves(), ["cp v1.31.2", "cp v1.32.1", "cp v1.33.4", "b v1.33.4"]);
    assert!(test.waits()[0].contains("goes to v1.34.3 once the workers are upgraded"));
}

#[test]
fn a_version_that_cannot_be_reached_changes_nothing_and_says_why() {
    for (to, cause) in
        [("v1.32.0", "downgrade"), ("v1.35.0", "lack a minor release"), ("v2.0.0", "lack a minor release")]
    {
        let wait = TestCluster::new("v1.33.4", to, &THREE).upgrade().unwrap_err();
        assert!(wait.message.contains(cause), "{wait:?}");
    }
    assert_eq!(TestCluster::new("v1.33.4+b", "v1.33.4+a", &[]).reconcile(), ["cp v1.33.4+a"]);
}

#[test]
fn a_hook_annotation_keeps_an_upgrade_from_starting_but_not_from_going_on() {
    let hook = format!("{}/backup", annotations::BEFORE_UPGRADE_HOOK_PREFIX);
    let mut test = TestCluster::new("v1.32.1", "v1.34.3", &[("a", "")]).listing(&LISTED);
    test.cluster.set_annotation(&hook, "");
    assert_eq!(test.waves(), [""; 0]);
    assert!(test.waits()[0].contains(&hook));

    test.cluster.remove_annotation(&hook);
    assert_eq!(test.reconcile(), ["cp v1.33.4"]);
    test.cluster.set_annotation(&hook, "");
    test.control_plane.body["status"]["version"] = "v1.33.4".into();
    assert_eq!(test.waves(), ["cp v1.34.3", "a v1.34.3"]);
}

#[test]
fn nothing_moves_on_the_word_of_objects_that_have_lost_their_status() {
    let mut test = TestCluster::new("v1.33.4", "v1.34.3", &THREE);
    let status = test.control_plane.body["status"].take();
    assert_eq!(test.reconcile(), [""; 0]);

    test.control_plane.body["status"] = status;
    test.objects.deployments[1].status = None;
    assert_eq!(test.reconcile(), [""; 0]);
    assert!(test.waits()[1].ends_with("the status of MachineDeployment b"), "{:?}", test.waits());

    test.control_plane.body = json!({ "spec": { "version": "v1.34.3" }, "status": { "version": "v1.34.3" } });
    test.objects.deployments[1].spec.template.spec.version = Some("v1.34.3".into());
    assert_eq!(test.reconcile(), [""; 0]);
}

#[test]
fn a_new_group_is_made_only_once_the_control_plane_has_its_version() {
    let mut test = TestCluster::new("v1.33.4", "v1.34.3", &[("a", "")]);
    test.objects.deployments.clear();
    assert_eq!(test.reconcile(), ["cp v1.34.3"]);
    assert!(test.upgrade().unwrap().workers.is_empty());
    assert!(test.waits()[1].contains("Worker group a will be made"));
    test.waves();
    test.control_plane.body["status"]["version"] = "v1.34.3".into();
    assert_eq!(test.upgrade().unwrap().workers["a"], "v1.34.3");
}
