//! Runs bash scripts on other machines over SSH. No command is sent before the server has shown the expected key.

mod error;
mod keys;
mod known_hosts;
mod pool;
mod script;
mod session;

pub use self::error::Error;
pub use self::keys::{HostKey, Identity, KeyPair};
pub use self::known_hosts::KnownHosts;
pub use self::pool::Pool;
pub use self::script::{Script, User};
pub use self::session::{DEFAULT_PORT, Login, Server, Session, server_name};
