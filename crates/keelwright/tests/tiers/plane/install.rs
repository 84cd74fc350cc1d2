//! `install` and `uninstall` on a bare API server, with the real controllers under their own service account.

pub(crate) mod node;
mod takeover;
mod upstream;

use std::collections::BTreeSet;
use std::thread;
use std::time::Duration;

use keelwright_harness::{BareCluster, TestPlane, wait_for};
use serde_json::json;

use self::node::{Node, bundle};

/// A cluster from a class passes through every controller and guard that one without a class does, and more.
const CLUSTER: &str = include_str!("../../../../../examples/class-in-memory.yaml");
const POOLS: &str = include_str!("../../../../../examples/address-pool.yaml");
const ALL_ADDRESSES: &str = "ipaddresses.ipam.cluster.x-k8s.io,ipaddresses.ipam.metal3.io";
const CLASS_KINDS: &str = "clusterclasses,devclustertemplates,devmachinetemplates,kubeadmconfigtemplates,kubeadmcontrolplanetemplates";
const INSTALLED: &str = "crds,namespaces,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,\
                         validatingwebhookconfigurations";

/// One cluster goes through every stage, because starting one is slow.
#[test]
#[ignore = "slow"]
fn an_installation_serves_rotates_upgrades_and_goes_with_only_its_own_permissions() {
    let cluster = &BareCluster::start();
    let node = &mut Node::of(cluster);
    let before = cluster.names(INSTALLED);

    another_installation_is_left_alone(cluster, &before);
    cluster.keelwright("install --simulated-clusters --timeout 1s").fails_with(&["timed out waiting for"]);
    assert!(node.during(cluster.keelwright("install --simulated-clusters")).contains("is installed"));
    assert_eq!(node.pods.len(), 2);
    assert_eq!(cluster.names("providers -n keelwright-system").lines().count(), 7);

    thread::scope(|scope| {
        scope.spawn(|| a_new_authority_comes_without_a_gap(cluster, node));
        cluster.keelwright("up -f -").stdin(&CLUSTER.replace("replicas: 3", "replicas: 1")).ok();
        cluster.kubectl("apply -f -").stdin(POOLS).ok();
        wait_for("both addresses", || cluster.names(ALL_ADDRESSES).lines().count() == 2);
        cluster.kubectl("delete inclusterippool nodes").fails_with(&["guards.keelwright.io", "denied"]);
        a_providers_role_is_aggregated(cluster);
    });
    let older =
        cluster.kubectl("get clusters.v1beta1.cluster.x-k8s.io/demo -o jsonpath={.spec.topology.class}");
    assert_eq!(older.ok(), "simulated");
    repeating_changes_nothing(cluster);
    an_upgrade_hands_over_and_removes_leftovers(cluster, node);

    cluster.keelwright("uninstall --yes").fails_with(&["default/demo", "Nothing was changed"]);
    cluster.keelwright("delete cluster demo --yes").ok();
    let allowed = cluster.audited("allow");
    assert!(["create machines", "delete devmachines"].iter().all(|request| allowed.contains(*request)));
    assert_eq!(cluster.audited("forbid"), BTreeSet::new());

    uninstalling_keeps_the_users_objects(cluster, node);
    the_printed_manifests_work_alone(cluster, node);
    node.during(cluster.keelwright("uninstall --yes"));
    assert_eq!(cluster.names(INSTALLED), before);
    assert!(cluster.keelwright("uninstall").ok().contains("is not installed"));
}

fn crd(group: &str, kind: &str, labels: &serde_json::Value) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let version = json!({ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": { "type": "object" } } });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}"), "labels": labels },
        "spec": { "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": [version] },
    })
    .to_string()
}

fn another_installation_is_left_alone(cluster: &BareCluster, before: &str) {
    let foreign = crd("cluster.x-k8s.io", "Machine", &json!({}));
    cluster.kubectl("create -f -").stdin(&foreign).ok();
    for command in ["install", "uninstall --yes"] {
        cluster.keelwright(command).fails_with(&["another installation", "machines.cluster.x-k8s.io"]);
    }
    cluster.kubectl("delete -f -").stdin(&foreign).ok();
    assert_eq!(cluster.names(INSTALLED), before);
}

fn a_new_authority_comes_without_a_gap(cluster: &BareCluster, node: &Node) {
    let old = bundle(cluster);
    cluster.kubectl("delete secret keelwright-webhook-ca -n keelwright-system").ok();
    wait_for("the old authority to be dropped", || {
        let trusted = bundle(cluster);
        for pod in node.pods.values() {
            // On a busy machine the bundle may have changed since it was read.
            pod.answers(&trusted).or_else(|_| pod.answers(&bundle(cluster))).unwrap();
        }
        thread::sleep(Duration::from_millis(750));
        !trusted.contains(&old)
    });
    assert!(node.pods.values().all(|pod| pod.answers(&old).is_err()));
    let wanted = cluster
        .kubectl("get mutatingwebhookconfiguration keelwright -o jsonpath={.webhooks[0]..caBundle}")
        .ok();
    wait_for("the CRDs to trust only the new authority", || {
        let bundles = cluster.kubectl("get crds -o jsonpath={.items[*].spec.conversion..caBundle}").ok();
        BTreeSet::from_iter(bundles.split(' ')) == [wanted.as_str()].into()
    });
}

fn a_providers_role_is_aggregated(cluster: &BareCluster) {
    let account = "system:serviceaccount:keelwright-system:keelwright";
    let rule = json!({ "apiGroups": ["metal.example"], "resources": ["racks"], "verbs": ["create"] });
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": { "name": "metal", "labels": { "cluster.x-k8s.io/aggregate-to-manager": "true" } },
        "rules": [rule],
    });
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": { "user": account, "resourceAttributes": { "verb": "create", "group": "metal.example", "resource": "racks" } },
    });
    let may = || {
        cluster.kubectl("create -o json -f -").stdin(&review.to_string()).json()["status"]["allowed"] == true
    };
    assert!(!may());
    cluster.kubectl("create -f -").stdin(&role.to_string()).ok();
    wait_for("the provider's rights", may);
    cluster.kubectl("delete clusterrole metal").ok();
}

fn repeating_changes_nothing(cluster: &BareCluster) {
    assert_eq!(cluster.keelwright("install --simulated-clusters").exits_with(0).1, "");
    // A GitOps tool finds no drift, although the pods and Kubernetes have filled in their fields.
    let manifests = cluster.keelwright("install --simulated-clusters --dry-run").ok();
    cluster.kubectl("diff --server-side --field-manager gitops -f -").stdin(&manifests).ok();
}

fn an_upgrade_hands_over_and_removes_leftovers(cluster: &BareCluster, node: &mut Node) {
    let labels = json!({ "app.kubernetes.io/name": "keelwright", "app.kubernetes.io/version": "0.0.1" });
    let role = |name: &str| {
        json!({ "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": { "name": name, "labels": labels } })
            .to_string()
    };
    let of_an_older_release =
        [role("retired"), crd("old.example", "Empty", &labels), crd("old.example", "Used", &labels)];
    cluster
        .kubectl("apply --server-side --field-manager keelwright-install -f -")
        .stdin(&of_an_older_release.concat())
        .ok();
    cluster.kubectl("create -f -").stdin(&role("copied")).ok();
    let used =
        json!({ "apiVersion": "old.example/v1", "kind": "Used", "metadata": { "name": "mine" } }).to_string();
    wait_for("the old kind to be served", || cluster.kubectl("create -f -").stdin(&used).succeeds());
    let machines = cluster.names("machines");

    let said = node.during(cluster.keelwright("install --image images.example/keelwright:next"));
    assert!(said.contains("Turning on --simulated-clusters"), "{said}");
    let changes = said.lines().filter(|line| line.ends_with("configured") || line.ends_with("deleted"));
    assert_eq!(
        Vec::from_iter(changes),
        [
            "Deployment keelwright-system/keelwright configured",
            "ClusterRole retired deleted",
            "CustomResourceDefinition emptys.old.example deleted"
        ]
    );
    assert_eq!(cluster.names("useds"), "used.old.example/mine\n");
    cluster.kubectl("delete clusterrole/copied crd/useds.old.example").ok();

    // A Lease that was not handed over would still name an old pod, since it takes far longer to expire.
    node.assert_clean_exits(2);
    let leaders = || {
        let holders = cluster.kubectl("get leases -n keelwright-system -o jsonpath={..holderIdentity}").ok();
        BTreeSet::from_iter(holders.split_whitespace().map(str::to_owned))
    };
    assert!(leaders().iter().all(|leader| node.pods.contains_key(leader)));
    let scale =
        json!([{ "op": "add", "path": "/spec/topology/workers/machineDeployments/0/replicas", "value": 2 }]);
    cluster.kubectl(&format!("patch cluster demo --type json -p {scale}")).ok();
    cluster
        .kubectl("wait machinedeployments --all --for jsonpath={.status.availableReplicas}=2 --timeout 3m")
        .ok();
    let now = cluster.names("machines");
    assert!(now.lines().count() == 3 && machines.lines().all(|machine| now.contains(machine)), "{now}");
    assert_eq!(leaders().len(), 1);
}

fn uninstalling_keeps_the_users_objects(cluster: &BareCluster, node: &mut Node) {
    cluster.kubectl("create configmap mine -n keelwright-system").ok();
    cluster.keelwright("uninstall").fails_with(&["but not its CRDs", "--yes"]);
    let said = node.during(cluster.keelwright("uninstall --yes"));
    assert!(
        said.contains("Its CRDs stay") && said.contains("holds ConfigMap keelwright-system/mine"),
        "{said}"
    );
    assert_eq!(cluster.names(ALL_ADDRESSES).lines().count(), 2);
    assert_eq!(
        cluster.names("configmaps,secrets,leases,deployments,pods,providers -n keelwright-system"),
        "configmap/mine\n"
    );
    cluster.kubectl("delete configmap mine -n keelwright-system").ok();
    node.assert_clean_exits(2);
}

fn the_printed_manifests_work_alone(cluster: &BareCluster, node: &mut Node) {
    cluster
        .kubectl("apply -f -")
        .stdin(&cluster.keelwright("install --dry-run --without openstack").ok())
        .ok();
    node.during(cluster.kubectl("rollout status deployment/keelwright -n keelwright-system"));
    cluster.keelwright("install").fails_with(&["installed with --without openstack", "Nothing was changed"]);
    // Only running controllers release these, and only answering webhooks let them go.
    wait_for("the class to go", || cluster.kubectl(&format!("delete {CLASS_KINDS} --all")).succeeds());
    cluster.kubectl("delete ipaddressclaims,ipclaims --all --timeout 3m").ok();
    wait_for("the pools to be deleted", || {
        cluster.kubectl("delete inclusterippools,ippools --all").succeeds()
    });
    wait_for("the ledger to empty", || cluster.names("addressreservations").is_empty());
}

#[test]
fn the_manifests_are_printed_without_a_cluster_and_hold_no_key() {
    let plane = TestPlane::new();
    let manifests = plane.keelwright("install --dry-run --image images.example/keelwright:1").ok();
    assert!(manifests.contains("images.example/keelwright:1"));
    assert!(!manifests.contains("\nkind: Secret") && !manifests.contains("caBundle"));
    plane.keelwright("install --dry-run -n elsewhere").fails_with(&["keelwright-system"]);
    plane.keelwright("install --dry-run --image").arg("two words").exits_with(2);
}
