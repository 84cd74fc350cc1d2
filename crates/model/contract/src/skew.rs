//! Kubernetes' version skew policy.

/// How many minor releases a kubelet may be behind its API server. It may never be ahead.
pub const KUBELET_LAG: i64 = 3;
