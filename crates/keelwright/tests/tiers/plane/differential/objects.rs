//! The objects that the controllers make of a manifest, at each point where a cluster's life rests.

use std::time::{Duration, Instant};

use keelwright_harness::fleet::{condition, items, manifest};
use keelwright_harness::{TestPlane, shared, wait_for};
use regex::Regex;
use serde_json::{Value, json};

use super::differences::{Facts, Report};
use super::random::{Editor, cases};
use super::side::{Side, Sides, with_both_sides};
use super::snapshot;
use crate::plane::providers::{apply_published_classes, list, published};

const POOL: &str = include_str!("../../../../../../examples/machine-pool.yaml");
const HEALTH_CHECK: &str = include_str!("../../../../../../examples/health-check.yaml");
const RESOURCE_SET: &str = include_str!("../../../../../../examples/resource-set.yaml");
const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/test";
/// Only a failing test waits this long. On a busy server, each owner delays its status by up to a minute.
const PATIENCE: Duration = Duration::from_mins(3);

struct Comparison<'a> {
    sides: &'a Sides,
    report: Report,
}

impl Comparison<'_> {
    /// Does the same on both sides, waits until both `have_followed`, and then until they agree.
    fn stage(&mut self, stage: &str, act: impl Fn(&TestPlane), have_followed: impl Fn(&TestPlane) -> bool) {
        let planes = self.sides.each_ref().map(Side::plane);
        planes.into_iter().for_each(act);
        wait_for(stage, || planes.into_iter().all(&have_followed));
        let (resources, deadline) = (snapshot::resources(&self.sides[1]), Instant::now() + PATIENCE);
        loop {
            let facts = self.sides.each_ref().map(|side| snapshot::facts(side, &resources));
            let differences =
                Vec::from_iter(Facts::differences(&facts).iter().map(|line| format!("{stage}: {line}")));
            if differences.iter().all(|line| self.report.explains(line)) || Instant::now() > deadline {
                return self.report.add(stage, differences);
            }
            std::thread::sleep(Duration::from_secs(2));
        }
    }

    fn delete_all(&mut self) {
        let delete = |plane: &TestPlane| drop(plane.kubectl("delete clusters --all --wait=false").ok());
        self.stage("the deletion", delete, |plane| items(plane, "clusters").is_empty());
    }
}

fn all_have(plane: &TestPlane, what: &str, type_: &str, status: &str) -> bool {
    let all = items(plane, what);
    !all.is_empty() && all.iter().all(|object| condition(object, type_) == Some(status))
}

fn has_stamped(plane: &TestPlane) -> bool {
    items(plane, "clusters").iter().all(|cluster| condition(cluster, "TopologyReconciled").is_some())
}

fn patch(plane: &TestPlane, what: &str, patch: &Value) {
    plane.kubectl(&format!("patch {what} --type merge -p")).arg(patch.to_string()).ok();
}

fn create(plane: &TestPlane, manifest: &str) {
    plane.kubectl("create -f -").stdin(manifest).ok();
}

/// One of Cluster API's own files for its Dev provider.
fn dev_manifest(plane: &TestPlane, file: &str, cluster: &str) -> Vec<Value> {
    let values = [
        ("CLUSTER_NAME", cluster),
        ("KUBERNETES_VERSION", "v1.33.4"),
        ("CONTROL_PLANE_MACHINE_COUNT", "1"),
        ("WORKER_MACHINE_COUNT", "1"),
    ];
    published(plane, &[&shared(&format!("reference/manifests/{file}.yaml"))], &values)
}

fn running_clusters(comparison: &mut Comparison) {
    let create_all = |plane: &TestPlane| {
        create(plane, &[&manifest("in-memory", 1), POOL, HEALTH_CHECK, RESOURCE_SET].join("---\n"));
        plane.kubectl("label cluster in-memory monitoring=enabled").ok();
        for file in ["dev/clusterclass-in-memory", "dev/cluster-template-in-memory"] {
            create(plane, &list(dev_manifest(plane, file, "classy")));
        }
    };
    let is_running = |plane: &TestPlane, version: &str| {
        let classy = items(plane, "machines -l cluster.x-k8s.io/cluster-name=classy");
        classy.iter().map(|machine| &machine["spec"]["version"]).eq([version, version])
            && all_have(plane, "clusters,machines", "Available", "True")
    };
    comparison.stage("the creation", create_all, |plane| is_running(plane, "v1.33.4"));

    let upgrade = json!({ "spec": { "topology": { "version": "v1.34.3" } } });
    let upgrade = |plane: &TestPlane| patch(plane, "cluster classy", &upgrade);
    comparison.stage("the upgrade", upgrade, |plane| is_running(plane, "v1.34.3"));

    for (is_paused, status) in [(true, "True"), (false, "False")] {
        let pause = json!({ "spec": { "paused": is_paused } });
        let pause = |plane: &TestPlane| patch(plane, "cluster classy in-memory", &pause);
        comparison.stage("the pause", pause, |plane| all_have(plane, "clusters,machines", "Paused", status));
    }

    let workers = "machines -l cluster.x-k8s.io/deployment-name";
    let hold_deletion = |plane: &TestPlane| {
        plane.kubectl(&format!("annotate {workers} {HOOK}=test")).ok();
        plane.kubectl("delete clusters --all --wait=false").ok();
    };
    comparison.stage("a held deletion", hold_deletion, |plane| all_have(plane, workers, "Deleting", "True"));
    for side in comparison.sides {
        side.plane().kubectl(&format!("annotate {workers} {HOOK}-")).ok();
    }
    comparison.delete_all();
}

/// Their providers do nothing, so each cluster rests before its first machine.
fn published_classes(comparison: &mut Comparison) {
    let create_all = |plane: &TestPlane| {
        apply_published_classes(plane);
        create(plane, &list(dev_manifest(plane, "dev/clusterclass-quick-start", "")));
        create(plane, &list(dev_manifest(plane, "dev/cluster-template-development", "docker")));
        create(plane, &list(dev_manifest(plane, "dev/cluster-template-development-mp", "pooled")));
    };
    comparison.stage("published classes", create_all, has_stamped);
}

fn random_topologies(comparison: &mut Comparison) {
    let (sides, mut editor) = (comparison.sides, Editor::new(0.0));
    let mut templates = dev_manifest(sides[0].plane(), "dev/clusterclass-e2e", "");
    let mut class = templates.remove(0);
    sides.iter().for_each(|side| create(side.plane(), &list(templates.clone())));
    let workers = json!([{ "class": "default-worker", "name": "a", "replicas": 0 }]);
    // These would name what is missing, start machines, or fail in the patches or in Cluster API.
    let unwanted = Regex::new(
        r"=null$|[rR]ef\.|(Deployments|Pools)\[1|Pools.*taints|\.(class|patches|variables|replicas)|[nN]aming|[vV]ersion",
    )
    .unwrap();
    for case in 0..cases(8) {
        let (version, name) = (["v1beta2", "v1beta1"][case % 2], format!("case-{case}"));
        class["metadata"] = json!({ "name": name });
        let mut topology = json!({ "version": "v1.34.3", "workers": { "machineDeployments": workers, "machinePools": workers } });
        match version {
            "v1beta1" => topology["class"] = json!(name),
            _ => topology["classRef"] = json!({ "name": name }),
        }
        let cluster = json!({
            "apiVersion": format!("cluster.x-k8s.io/{version}"),
            "kind": "Cluster",
            "metadata": { "name": name },
            "spec": { "topology": topology },
        });
        for (mut object, part) in
            [(sides[1].converted(&class, version), "spec."), (cluster, "spec.topology.")]
        {
            editor.vary(sides, &mut object, 12, |edit| edit.starts_with(part) && !unwanted.is_match(edit));
            sides.iter().for_each(|side| drop(side.create(&object, "").unwrap()));
            wait_for("the class", || {
                sides.iter().all(|side| all_have(side.plane(), "clusterclasses", "VariablesReady", "True"))
            });
        }
    }
    comparison.stage("random topologies", |_| {}, has_stamped);
}

fn compare(test: &str, stages: fn(&mut Comparison)) {
    with_both_sides(|sides| {
        let mut comparison = Comparison { sides, report: Report::new(test) };
        stages(&mut comparison);
        comparison.report.assert_all_deliberate();
    });
}

#[test]
#[ignore = "long, shared, upstream"]
fn running_clusters_have_the_objects_that_upstream_makes() {
    compare("running clusters", running_clusters);
}

#[test]
#[ignore = "long, shared, upstream"]
fn published_classes_stamp_the_objects_that_upstream_stamps() {
    compare("published classes", published_classes);
}

#[test]
#[ignore = "long, shared, upstream"]
fn random_topologies_stamp_the_objects_that_upstream_stamps() {
    compare("random topologies", random_topologies);
}
