//! cluster-autoscaler, on a simulated cluster.

use std::fs;
use std::path::Path;

use keelwright_harness::fleet::{items, manifest, move_to};
use keelwright_harness::{Run, TestPlane, Tethered, isolation, peer, wait_for};
use serde_json::json;

use super::{blocks_of, yaml_of};

fn start(plane: &TestPlane, workload: &Path) -> Tethered {
    let command = blocks_of("autoscaler", "sh").remove(0);
    let documented = command.split_once(' ').unwrap().1.split_once('\\').unwrap().0;
    let flags = "--leader-elect=false --kube-api-content-type application/json --address 127.0.0.1:0 \
                 --scan-interval 1s --scale-down-unneeded-time 1s --scale-down-delay-after-add 1s \
                 --unremovable-node-recheck-timeout 1s";
    let run =
        Run::new(peer("cluster-autoscaler"), &format!("{documented} {flags} --kubeconfig")).arg(workload);
    plane.tether("autoscaler", &run.arg("--cloud-config").arg(plane.kubeconfig()))
}

#[test]
#[ignore = "long, peers"]
fn the_autoscaler_scales_from_and_to_zero_across_an_upgrade_and_a_move() {
    if !isolation::is_inside() {
        return isolation::repeat_test(isolation::launcher());
    }
    let (source, target) = (TestPlane::new(), TestPlane::start());
    let cluster = manifest("east", 0).replace("v1.34.3", "v1.33.4");
    source.keelwright("up -f -").stdin(&cluster).ok();
    let [limits] = yaml_of("autoscaler");
    source.kubectl(&format!("patch machinedeployment east-workers --type merge -p {limits}")).ok();
    let kubeconfig = source.scratch("east");
    fs::write(&kubeconfig, source.keelwright("get kubeconfig east").ok()).unwrap();
    let workload = |arguments: &str| source.kubectl(arguments).env("KUBECONFIG", &kubeconfig);
    // A Node has room for one of these.
    let run_pods = |names: &[&str]| {
        for name in names {
            let spec = json!({ "containers": [{ "name": "a", "image": "a", "resources": { "requests": { "cpu": "3" } } }] });
            let pod =
                json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec });
            workload("create -f -").stdin(&pod.to_string()).ok();
        }
        workload("wait --for condition=Ready pods --all --timeout 3m").ok();
    };
    let workers = |plane: &TestPlane| items(plane, "machines -l cluster.x-k8s.io/deployment-name");

    let autoscaler = start(&source, &kubeconfig);
    run_pods(&["a", "b"]);
    assert_eq!(workers(&source).len(), 2);
    workload("delete pod a").ok();
    wait_for("the idle worker to go", || workers(&source).len() == 1);
    workload("wait --for condition=Ready pod b --timeout 0").ok();

    // A manifest that leaves `replicas` to the autoscaler must not undo its work.
    source
        .keelwright("up -f -")
        .stdin(&cluster.replace("v1.33.4", "v1.34.3").replace("  replicas: 0\n", ""))
        .ok();
    wait_for("the worker that the upgrade has emptied to go", || workers(&source).is_empty());

    drop(autoscaler);
    move_to(&source, &target, "").ok();
    wait_for("the moved cluster", || workload("get nodes").succeeds());
    let _autoscaler = start(&target, &kubeconfig);
    run_pods(&["c"]);
    assert_eq!(
        Vec::from_iter(workers(&target).iter().map(|machine| &machine["spec"]["version"])),
        ["v1.34.3"]
    );
    target.keelwright("delete cluster east --yes").ok();
    assert!(items(&target, "machines,devmachines").is_empty());
}
