//! The rules of Cluster API that more than one controller, provider or command relies on.

pub mod key_files;
pub mod secrets;
