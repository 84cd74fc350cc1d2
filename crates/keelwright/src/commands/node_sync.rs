//! The flags that have Machines carry further labels and annotations to their Nodes.

use keelwright_core::{KeyPattern, NodeSync};

#[derive(Default, clap::Args)]
pub(crate) struct NodeSyncFlags {
    /// Also copy a Machine's labels to its Node if their keys match one of these regular expressions
    #[arg(long = "additional-sync-machine-labels", value_name = "LIST", value_delimiter = ',')]
    labels: Vec<KeyPattern>,
    /// The same for annotations
    #[arg(long = "additional-sync-machine-annotations", value_name = "LIST", value_delimiter = ',')]
    annotations: Vec<KeyPattern>,
}

impl NodeSyncFlags {
    pub(super) fn selection(&self) -> NodeSync {
        // An empty value ends an earlier choice. As a pattern it would match every key.
        let usable =
            |given: &[KeyPattern]| given.iter().filter(|each| !each.as_str().is_empty()).cloned().collect();
        NodeSync { labels: usable(&self.labels), annotations: usable(&self.annotations) }
    }

    /// Each flag, with its value if it was given.
    pub(super) fn values(&self) -> [(&'static str, Option<String>); 2] {
        let value = |given: &[KeyPattern]| {
            (!given.is_empty()).then(|| given.iter().map(KeyPattern::as_str).collect::<Vec<_>>().join(","))
        };
        [
            ("--additional-sync-machine-labels", value(&self.labels)),
            ("--additional-sync-machine-annotations", value(&self.annotations)),
        ]
    }

    /// As they are passed on to `run`.
    pub(super) fn arguments(&self) -> Vec<String> {
        let given = self.values().into_iter().filter_map(|(flag, value)| Some((flag, value?)));
        given.filter(|(_, value)| !value.is_empty()).map(|(flag, value)| format!("{flag}={value}")).collect()
    }
}
