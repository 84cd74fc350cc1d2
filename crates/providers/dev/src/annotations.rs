//! The annotations by which a pool tells its DevMachines what their Machines cannot.

/// On a pool's DevMachine: the Kubernetes version that it was made for. Its Machine has none until it has joined.
pub(crate) const VERSION: &str = "keelwright.io/kubernetes-version";
/// On a pool's DevMachine: the failure domain that it was placed in.
pub(crate) const FAILURE_DOMAIN: &str = "keelwright.io/failure-domain";
