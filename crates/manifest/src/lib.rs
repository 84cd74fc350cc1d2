//! Reading and writing YAML as Kubernetes tools do.

pub mod limits;
pub mod yaml;
