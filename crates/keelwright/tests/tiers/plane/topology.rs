//! ClusterClass on a real API server.
