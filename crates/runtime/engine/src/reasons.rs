//! The reasons for which this crate's objects wait. `docs/troubleshooting.md` explains each.

crate::declare_reasons! {
    CANNOT_SIGN_KUBECONFIG = "CannotSignKubeconfig",
    CLUSTER_MISSING = "ClusterMissing",
    EVICTION_REFUSED = "EvictionRefused",
    MALFORMED = "Malformed",
    MANAGED_ELSEWHERE = "ManagedElsewhere",
    NO_CLUSTER = "NoCluster",
    NOTES_UNREADABLE = "NotesUnreadable",
    OBSERVE_FAILED = "ObserveFailed",
    RESTORE_INCOMPLETE = "RestoreIncomplete",
    STEP_FAILED = "StepFailed",
    WRITE_LOOP = "WriteLoop",
}
