//! Controllers for Clusters and their Machines.
