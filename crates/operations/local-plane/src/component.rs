//! The plane's children .

use serde::{Deserialize, Serialize};

/// In the order of starting. The controller manager comes after our controllers, which install the
/// CRDs, because its garbage collector looks for new kinds only every 30 seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Component {
    Etcd,
    ApiServer,
    Controllers,
    ControllerManager,
}

impl Component {
    pub(crate) const ALL: [Self; 4] =
        [Self::Etcd, Self::ApiServer, Self::Controllers, Self::ControllerManager];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::Controllers => "controllers",
            Self::ControllerManager => "kube-controller-manager",
        }
    }

    /// Our controllers need the user's `DOCKER_HOST` and the like. The others get no variables, because
    /// a stray `ETCD_*` or proxy setting would change where they listen and connect.
    pub(crate) fn inherits_environment(self) -> bool {
        self == Self::Controllers
    }
}
