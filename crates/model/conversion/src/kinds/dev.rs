//! The Docker and in-memory provider.

use super::History;
use super::common::{INFRASTRUCTURE, status};
use crate::change::Change::Added;
use crate::change::{moved, within};
use crate::form::Form::ByName;

pub(super) fn all() -> Vec<History> {
    let spec = |path| within(path, [ByName.at("backend.docker.failureDomains")]);
    let reporting = |more| status([moved("ready", "initialization.provisioned"), more]);
    vec![
        History::v1beta1(
            INFRASTRUCTURE,
            "DevCluster",
            [spec("spec"), reporting(ByName.at("failureDomains"))],
        ),
        History::v1beta1(INFRASTRUCTURE, "DevClusterTemplate", [spec("spec.template.spec")]),
        History::v1beta1(INFRASTRUCTURE, "DevMachine", [reporting(Added("failureDomain"))]),
        History::v1beta1(INFRASTRUCTURE, "DevMachineTemplate", [Added("status")]),
    ]
}
