//! Move, backup and restore.

pub fn guards() -> Vec<keelwright_engine::Guard> {
    Vec::new()
}
