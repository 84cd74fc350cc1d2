//! The types of conditions that more than one crate sets or reads. Providers and users add their own, so a type is text.

// Several kinds.
pub const AVAILABLE: &str = "Available";
pub const READY: &str = "Ready";
pub const DELETING: &str = "Deleting";
pub const PAUSED: &str = "Paused";
/// Present, and true, only while something blocks the object. Its message has one line for each blocker.
pub const WAITING: &str = "Waiting";
pub const ROLLING_OUT: &str = "RollingOut";
pub const SCALING_UP: &str = "ScalingUp";
pub const SCALING_DOWN: &str = "ScalingDown";
pub const REMEDIATING: &str = "Remediating";
pub const MACHINES_READY: &str = "MachinesReady";
pub const MACHINES_UP_TO_DATE: &str = "MachinesUpToDate";
pub const INFRASTRUCTURE_READY: &str = "InfrastructureReady";
pub const BOOTSTRAP_CONFIG_READY: &str = "BootstrapConfigReady";

// Cluster.
pub const CONTROL_PLANE_INITIALIZED: &str = "ControlPlaneInitialized";
pub const CONTROL_PLANE_AVAILABLE: &str = "ControlPlaneAvailable";
pub const WORKERS_AVAILABLE: &str = "WorkersAvailable";
pub const REMOTE_CONNECTION_PROBE: &str = "RemoteConnectionProbe";

// Machine.
pub const NODE_READY: &str = "NodeReady";
pub const NODE_HEALTHY: &str = "NodeHealthy";
pub const UP_TO_DATE: &str = "UpToDate";
pub const UPDATING: &str = "Updating";
pub const HEALTH_CHECK_SUCCEEDED: &str = "HealthCheckSucceeded";
pub const OWNER_REMEDIATED: &str = "OwnerRemediated";
pub const EXTERNALLY_REMEDIATED: &str = "ExternallyRemediated";

// KubeadmControlPlane and KubeadmConfig.
pub const INITIALIZED: &str = "Initialized";
pub const CERTIFICATES_AVAILABLE: &str = "CertificatesAvailable";
pub const ETCD_CLUSTER_HEALTHY: &str = "EtcdClusterHealthy";
pub const CONTROL_PLANE_COMPONENTS_HEALTHY: &str = "ControlPlaneComponentsHealthy";
pub const DATA_SECRET_AVAILABLE: &str = "DataSecretAvailable";
