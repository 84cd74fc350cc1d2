//! ClusterClasses and their admission, on a real API server.

use keelwright_harness::{Run, TestPlane, shared, wait_for};
use keelwright_manifest::yaml;
use serde_json::{Value, json};

const EXAMPLE: &str = include_str!("../../../../../examples/class-in-memory.yaml");

/// The example's class with its templates, and its Cluster cut down to one machine of each sort.
fn example() -> (String, String) {
    let (class, cluster) = EXAMPLE.rsplit_once("---\n").unwrap();
    (class.to_owned(), cluster.replace("replicas: 3", "replicas: 1"))
}

fn apply(plane: &TestPlane, flags: &str, manifest: &str) -> Run {
    plane.kubectl(&format!("apply --server-side -f - {flags}")).stdin(manifest)
}

fn set_topology(plane: &TestPlane, topology: Value) -> Run {
    plane
        .kubectl("patch cluster demo --type merge -p")
        .arg(json!({ "spec": { "topology": topology } }).to_string())
}

fn wait_until(plane: &TestPlane, what: &str, condition: &str) {
    plane.kubectl(&format!("wait --timeout 3m --for condition={condition} {what}")).ok();
}

fn machines(plane: &TestPlane) -> String {
    plane.kubectl("get machines -o name").ok()
}

#[test]
#[ignore = "shared"]
fn cluster_apis_own_in_memory_class_runs_unchanged() {
    let folder = shared("reference/manifests/dev");
    let plane = TestPlane::new();
    let cluster =
        (plane.keelwright("generate yaml --from").arg(folder.join("cluster-template-in-memory.yaml")))
            .env("CLUSTER_NAME", "theirs")
            .env("NAMESPACE", "default")
            .env("KUBERNETES_VERSION", "v1.34.3")
            .env("CONTROL_PLANE_MACHINE_COUNT", "1")
            .env("WORKER_MACHINE_COUNT", "2")
            .ok();
    plane.keelwright("up -f - -f").arg(folder.join("clusterclass-in-memory.yaml")).stdin(&cluster).ok();

    assert_eq!(machines(&plane).lines().count(), 3);
    wait_until(&plane, "cluster/theirs", "TopologyReconciled");
    wait_until(&plane, "clusterclass/in-memory", "RefVersionsUpToDate");
    wait_for("both health checks to count their Machines", || {
        plane
            .kubectl("get mhc -o jsonpath={.items[*].status.currentHealthy}")
            .ok()
            .split(' ')
            .flat_map(str::parse::<u32>)
            .sum::<u32>()
            == 3
    });

    // Their larger class has most sorts of variable and patch, and machine pool classes.
    let quick_start = std::fs::read_to_string(folder.join("clusterclass-quick-start.yaml")).unwrap();
    let objects = yaml::parse_all(&quick_start).unwrap();
    let class = objects.iter().find(|object| object["kind"] == "ClusterClass").unwrap();
    let (_, warnings) = apply(&plane, "", &class.to_string()).exits_with(0);
    assert_eq!(warnings, "");
}

#[test]
#[ignore = "slow"]
fn a_cluster_may_come_before_its_class_and_is_guarded_once_that_is_there() {
    let plane = TestPlane::start();
    let (class, cluster) = example();
    let (_, warnings) = apply(&plane, "", &cluster).exits_with(0);
    assert!(warnings.contains("ClusterClass default/simulated does not exist"), "{warnings}");

    let stray = class.replace(
        "selector:\n            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2",
        "selector:\n            apiVersion: bootstrap.cluster.x-k8s.io/v1beta1",
    );
    apply(&plane, "", &stray).fails_with(&["spec.patches[0].definitions[0].selector", "v1beta1"]);
    apply(&plane, "", &class.replace("{{ .maxPods }}", "{{ .maxPods"))
        .fails_with(&["spec.patches[0]", "template"]);
    apply(&plane, "", &class).ok();
    plane.keelwright("up -f -").stdin(&cluster).ok();
    let running = machines(&plane);
    assert_eq!(running.lines().count(), 2);

    wait_until(&plane, "clusterclass/simulated", "VariablesReady");
    assert_eq!(plane.get("clusterclass simulated")["status"]["variables"][1]["name"], "maxPods");
    let owners = "get devmachinetemplate simulated -o jsonpath={.metadata.ownerReferences[*].kind}";
    assert_eq!(plane.kubectl(owners).ok(), "ClusterClass");

    let another = cluster.replace("name: demo", "name: another");
    let admitted = apply(&plane, "--dry-run=server -o json", &another).json();
    assert_eq!(admitted["spec"]["topology"]["variables"], json!([{ "name": "maxPods", "value": 110 }]));
    apply(&plane, "", &another.replace("replicas: 1", "replcas: 1")).fails_with(&["replcas"]);
    let pods = |value: Value| json!({ "variables": [{ "name": "maxPods", "value": value }] });
    set_topology(&plane, pods(json!(5))).fails_with(&["spec.topology.variables[0]", "10"]);
    set_topology(&plane, json!({ "version": "v1.32.0" })).fails_with(&["cannot go back"]);
    set_topology(&plane, json!({ "version": "v1.35.0" })).fails_with(&["skip a minor release"]);
    plane.kubectl("delete clusterclass simulated").fails_with(&["used by Cluster default/demo"]);
    apply(&plane, "", &class.replace("general", "renamed")).fails_with(&["default/demo", "\"general\""]);

    // The manifest leaves the variable to its default, and the value that was stored stays.
    apply(&plane, "", &class.replace("default: 110", "default: 120")).ok();
    let replaced = plane.kubectl("replace --dry-run=server -o json -f -").stdin(&cluster).json();
    assert_eq!(replaced["spec"]["topology"]["variables"], json!([{ "name": "maxPods", "value": 110 }]));

    // The Cluster's stored value, 110, is out of the new range.
    let stricter = class.replace("maximum: 250", "maximum: 100").replace("default: 110", "default: 100");
    let (_, warnings) = apply(&plane, "", &stricter).exits_with(0);
    assert!(warnings.contains("Cluster default/demo"), "{warnings}");
    wait_until(&plane, "cluster/demo", "TopologyReconciled=false");
    wait_for("the variable to be named", || {
        plane.keelwright("describe cluster demo").ok().contains("maxPods")
    });
    assert_eq!(machines(&plane), running);
    apply(&plane, "", &class).ok();
    wait_until(&plane, "cluster/demo", "TopologyReconciled");

    an_upgrade_is_judged_without_a_scan_of_etcd(&plane);

    // With the workers held back, the upgrade lasts for as long as this test needs.
    let held = json!([{
        "name": "workers", "class": "general", "replicas": 1,
        "metadata": { "annotations": { "topology.cluster.x-k8s.io/defer-upgrade": "" } },
    }]);
    set_topology(&plane, json!({ "version": "v1.34.3", "workers": { "machineDeployments": held } })).ok();
    let next = || set_topology(&plane, json!({ "version": "v1.35.0" })).exits_with(1).1;
    wait_for("only the workers to be behind", || {
        next().contains("still waiting for MachineDeployment demo-workers")
    });

    plane.keelwright("delete cluster demo --yes").ok();
    plane.kubectl("delete clusterclass simulated").ok();
    wait_for("the class's templates to go with it", || {
        let kinds =
            "devclustertemplates,devmachinetemplates,kubeadmconfigtemplates,kubeadmcontrolplanetemplates";
        plane.kubectl(&format!("get {kinds} -o name")).ok().is_empty()
    });
}

/// etcd cannot select by label, so each such list would cost as much as the whole fleet.
fn an_upgrade_is_judged_without_a_scan_of_etcd(plane: &TestPlane) {
    // The API server lists from etcd now and then by itself, so that counter would prove nothing.
    let lists_from_cache = || -> u64 {
        let counter = r#"apiserver_cache_list_total{group="cluster.x-k8s.io",index="",resource="machines"} "#;
        let metrics = plane.kubectl("get --raw /metrics").ok();
        metrics.lines().find_map(|line| line.strip_prefix(counter)).map_or(0, |count| count.parse().unwrap())
    };
    let before = lists_from_cache();
    set_topology(plane, json!({ "version": "v1.34.3" })).arg("--dry-run=server").ok();
    assert!(lists_from_cache() > before);
}

#[test]
#[ignore = "long"]
fn a_class_serves_other_namespaces_and_does_not_keep_its_own_from_being_deleted() {
    let plane = TestPlane::start();
    let (class, cluster) = example();
    plane.kubectl("create namespace catalog").ok();
    apply(&plane, "-n catalog", &class).ok();
    let cluster = cluster.replace("name: simulated", "name: simulated\n      namespace: catalog");
    plane.keelwright("up -f -").stdin(&cluster).ok();
    let running = machines(&plane);
    plane.kubectl("delete clusterclass simulated -n catalog").fails_with(&["used by Cluster default/demo"]);

    plane.kubectl("delete namespace catalog --timeout 3m").ok();
    wait_until(&plane, "cluster/demo", "TopologyReconciled=false");
    assert_eq!(machines(&plane), running);
    plane.keelwright("delete cluster demo --yes").ok();
}
