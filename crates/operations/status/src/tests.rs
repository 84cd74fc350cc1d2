use serde_json::json;

use crate::testing::{Fixture, condition};
use crate::{GroupKind, kinds};

#[test]
fn a_class_based_cluster_is_settled_once_its_latest_topology_is_applied() {
    for (status, reason, generation, settled) in [
        ("True", "ReconcileSucceeded", 1, true),
        ("True", "ReconcileSucceeded", 0, false),
        ("False", "InvalidVariables", 1, false),
        ("False", "MachineDeploymentsUpgradeDeferred", 1, true),
    ] {
        let mut topology = condition("TopologyReconciled", status, reason, "");
        topology["observedGeneration"] = generation.into();
        let conditions = json!([condition("Available", "True", "Available", ""), topology]);
        let fixture = Fixture::settled().set("Cluster/a", "/spec/topology/version", json!("v1.34.3"));
        let tree = fixture.set("Cluster/a", "/status/conditions", conditions).tree();
        assert_eq!(
            (tree.settled, tree.waiting_for.is_empty()),
            (settled, settled),
            "{reason} at {generation}"
        );
    }
}

#[test]
fn a_control_plane_on_the_older_contract_is_counted_by_its_own_fields() {
    let status = json!({"replicas": 1, "readyReplicas": 1, "updatedReplicas": 1, "conditions": [{"type": "Ready", "status": "True"}]});
    assert!(Fixture::settled().set("Plane/a", "/status", status).tree().settled);
}

#[test]
fn references_reveal_the_kinds_to_watch() {
    let kinds = kinds(&Fixture::settled().snapshot());
    assert!(["Net", "Plane", "Vm"].iter().all(|kind| kinds.contains(&GroupKind::core(kind))));
}
