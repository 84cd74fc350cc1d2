//! A cluster that kubeadm alone has made.

use std::fs;
use std::time::Instant;

use keelwright_harness::wait_for;
use serde_json::Value;

use super::lab::{HostLab, NEW, OLD};
use crate::real::{condition, items};

#[test]
#[ignore = "long, real"]
fn a_cluster_made_by_hand_is_imported_upgraded_scaled_and_released() {
    let lab = HostLab::start(3, &[OLD, NEW]);
    make_by_hand(&lab);
    let (pods, files) =
        (running_containers(&lab), lab.on(1, "find /etc/kubernetes -type f | sort | xargs sha256sum").ok());
    lab.add(1..=2);
    let import = |flag: &str| {
        let command = format!("keelwright import cluster east --from-kubeconfig \"$0\" {flag}");
        lab.shell(&command).arg(lab.plane.scratch("workload")).ok()
    };
    let manifest = import("--dry-run");
    assert!(
        manifest.contains("Node node2 is a worker") && items(lab.plane.get("clusters")).is_empty(),
        "{manifest}"
    );

    let began = Instant::now();
    import("");
    lab.plane.keelwright("delete cluster east --yes").fails_with(&["protect"]);
    lab.plane.kubectl(r#"patch cluster east --type merge -p {"spec":{"paused":false}}"#).ok();
    lab.up(&manifest).ok();
    eprintln!("The import took {:.0?} until the cluster was available.", began.elapsed());
    lab.plane.keelwright("plan --detailed-exitcode -f -").stdin(&manifest).ok();
    assert_eq!(running_containers(&lab), pods);
    assert_eq!(lab.on(1, "find /etc/kubernetes -type f | sort | xargs sha256sum").ok(), files);

    let machines = lab.machine_uids();
    lab.up(&manifest.replace(OLD, NEW)).ok();
    assert_eq!((lab.machine_uids(), lab.versions()), (machines, vec![NEW.to_owned(); 2]));

    lab.add([3]);
    lab.plane.kubectl("scale machinedeployment east-workers --replicas 2").ok();
    // The cluster's network plugin is the user's business.
    let network = lab.on(2, "cat /etc/cni/net.d/*").ok().replace("10.244.2.", "10.244.3.");
    lab.on(3, "mkdir -p /etc/cni/net.d && cat >/etc/cni/net.d/10-by-hand.conflist").stdin(&network).ok();
    lab.plane
        .kubectl(
            "wait machinedeployment east-workers --for jsonpath={.status.availableReplicas}=2 --timeout 10m",
        )
        .ok();
    assert_eq!(lab.versions(), [NEW; 3]);

    let pods = running_containers(&lab);
    lab.plane.keelwright("release cluster east --yes").ok();
    assert_eq!(lab.plane.kubectl("get clusters,machines,hosts,hostmachines,secrets -o name").ok(), "");
    assert_eq!((running_containers(&lab), lab.versions()), (pods, vec![NEW.to_owned(); 3]));
}

fn make_by_hand(lab: &HostLab) {
    let gather = format!(
        r#"cd "${{HOST_SOFTWARE_SOURCE#file://}}"
        docker exec "$0" mkdir /tmp/files
        send() {{ docker exec --interactive "$0" sh -c "cat >/tmp/files/$2" <"$1"; }}
        for program in kubeadm kubelet kubectl; do send dl.k8s.io/release/{OLD}/bin/linux/amd64/$program $program; done
        send github.com/opencontainers/runc/releases/download/*/runc.amd64 runc
        send github.com/containerd/containerd/releases/download/*/*.tar.gz containerd.tgz
        send github.com/containernetworking/plugins/releases/download/*/*.tgz cni.tgz
        send images/{OLD}/amd64.tar images.tar"#
    );
    for host in [1, 2] {
        lab.shell(&gather).arg(lab.container(host)).ok();
        lab.on(host, include_str!("by-hand.sh")).ok();
    }
    let flags = "--ignore-preflight-errors all";
    let settings = format!("--control-plane-endpoint {} --pod-network-cidr 10.244.0.0/16", lab.address(1));
    lab.on(1, &format!("kubeadm init --kubernetes-version {OLD} {settings} {flags}")).ok();
    let join = lab.on(1, "kubeadm token create --print-join-command").ok();
    lab.on(2, &format!("{} {flags}", join.trim())).ok();
    fs::write(lab.plane.scratch("workload"), lab.on(1, "cat /etc/kubernetes/admin.conf").ok()).unwrap();
    wait_for("both Nodes", || lab.versions() == [OLD; 2]);
}

/// Their IDs, once every pod is Ready.
fn running_containers(lab: &HostLab) -> Vec<Value> {
    let pods = || items(lab.kubectl("get pods --all-namespaces -o json").json());
    let is_ready = |pod: &Value| condition(pod, "Ready", "True").is_some();
    wait_for("every pod to be Ready", || {
        let pods = pods();
        pods.iter().any(|pod| pod["metadata"]["labels"]["k8s-app"] == "kube-dns") && pods.iter().all(is_ready)
    });
    pods().iter().map(|pod| pod["status"]["containerStatuses"][0]["containerID"].clone()).collect()
}
