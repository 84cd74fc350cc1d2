//! What applying manifests would change.
