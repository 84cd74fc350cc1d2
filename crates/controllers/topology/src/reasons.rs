//! The reasons for which this crate's objects wait. `docs/troubleshooting.md` explains each.

keelwright_engine::declare_reasons! {
    CLUSTER_CLASS_NOT_RECONCILED = "ClusterClassNotReconciled",
    CLUSTER_UPGRADING = "ClusterUpgrading",
    INVALID_PATCHES = "InvalidPatches",
    INVALID_VARIABLES = "InvalidVariables",
    MACHINE_DEPLOYMENTS_CREATE_PENDING = "MachineDeploymentsCreatePending",
    MACHINE_DEPLOYMENTS_UPGRADE_DEFERRED = "MachineDeploymentsUpgradeDeferred",
    MACHINE_POOLS_CREATE_PENDING = "MachinePoolsCreatePending",
    MACHINE_POOLS_UPGRADE_DEFERRED = "MachinePoolsUpgradeDeferred",
    RECONCILE_FAILED = "ReconcileFailed",
    RESTORE_INCOMPLETE = "RestoreIncomplete",
    TEMPLATE_MISSING = "TemplateMissing",
}
