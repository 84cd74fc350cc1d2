//! What the command line needs to know of a built-in infrastructure provider.

use crate::engine::Engine;
use crate::wait::Reason;

/// Each crate under `providers` exports one, as `PROVIDER`.
pub struct Provider {
    /// Its name in `--controllers` and `--without`.
    pub name: &'static str,
    /// The kinds that it reconciles, for `--help`.
    pub help: &'static str,
    pub register: fn(&mut Engine),
    pub reasons: &'static [Reason],
    pub templates: &'static [ClusterTemplate],
}

/// A template for `generate cluster`, with variables as clusterctl writes them.
pub struct ClusterTemplate {
    /// The value of `--infrastructure`.
    pub infrastructure: &'static str,
    pub flavor: Option<&'static str>,
    pub text: fn() -> String,
}
