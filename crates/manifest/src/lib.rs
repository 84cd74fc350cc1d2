//! Reading and writing YAML as Kubernetes tools do.
