//! Installing Keelwright into a cluster.
