//! Admission rules between Clusters and their classes.

pub fn guards() -> Vec<keelwright_engine::Guard> {
    Vec::new()
}
