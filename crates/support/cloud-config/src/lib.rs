//! Runs bootstrap data on a machine that has no cloud-init, by turning it into shell scripts.

mod error;
mod jinja;
pub mod kubeadm;
mod modules;
mod scripts;

pub use self::error::{Error, FileError};
pub use self::jinja::Instance;
pub use self::modules::{CloudConfig, File};
