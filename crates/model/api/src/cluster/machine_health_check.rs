//! The kind MachineHealthCheck.

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString};
use kube::CustomResource;

use crate::{meta::*, schema::*};

impl HealthChecks {
    pub const DEFAULT_NODE_STARTUP_TIMEOUT_SECONDS: i32 = 600;
}

objects! {
    /// Which Machines to check, and how.
    #[derive(CustomResource)]
    #[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "MachineHealthCheck")]
    #[kube(shortname = "mhc", shortname = "mhcs")]
    #[kube(namespaced, status = "MachineHealthCheckStatus", derive = "Default", derive = "PartialEq")]
    #[kube(doc = "Watches Machines and has the unhealthy ones repaired.")]
    pub struct MachineHealthCheckSpec {
        required {
            /// The name of the Cluster that the Machines belong to.
            cluster_name: String where text(63).immutable(),
            /// Finds the Machines to check.
            selector: LabelSelector where atomic(),
        }
        optional {
            /// What makes a Machine unhealthy, besides the loss of its Node.
            checks: HealthChecks,
            /// What is done about unhealthy Machines.
            remediation: HealthCheckRemediation,
        }
    }

    /// What makes a Machine unhealthy. One failed check is enough.
    pub struct HealthChecks where (not_empty()) {
        optional {
            /// How long a Machine may be without a Node, counted from when it could first have joined.
            /// At least 30, or 0 to turn the check off. 600 if left out.
            node_startup_timeout_seconds: Option<i32> where at_least(0)
                .rule("self == 0 || self >= 30", "must be at least 30, or 0 to turn the check off"),
            /// States of the Node that must not last.
            unhealthy_node_conditions: Vec<UnhealthyNodeCondition> where list(100),
            /// States of the Machine that must not last.
            unhealthy_machine_conditions: Vec<UnhealthyMachineCondition> where list(100),
        }
    }

    /// A state of a Node that must not last.
    pub struct UnhealthyNodeCondition {
        required {
            /// The type of the Node's condition, such as Ready.
            type_: String where not_blank(),
            /// The status that is bad: True, False or Unknown.
            status: String where not_blank(),
            /// How long the bad status is tolerated.
            timeout_seconds: i32 where at_least(0),
        }
    }

    /// A state of a Machine that must not last.
    pub struct UnhealthyMachineCondition {
        required {
            /// The type of the Machine's condition. It cannot be one that depends on the health check.
            type_: String where qualified_name(316).rule(
                "!(self in ['Ready', 'Available', 'HealthCheckSucceeded', 'OwnerRemediated', \
                 'ExternallyRemediated'])",
                "this condition depends on the health check, so it cannot be an input to it",
            ),
            /// The status that is bad.
            status: ConditionStatus,
            /// How long the bad status is tolerated.
            timeout_seconds: i32 where at_least(0),
        }
    }

    /// What is done about unhealthy Machines.
    pub struct HealthCheckRemediation where (not_empty()) {
        optional {
            /// Holds back repairs when too many Machines are unhealthy, which suggests a common cause.
            trigger_if: RemediationTrigger,
            /// Hands repairs to another controller: an object is made from this template for each unhealthy
            /// Machine. If left out, the Machine's owner replaces it.
            template_ref: Option<RemediationTemplateRef>,
        }
    }

    /// When repairs are allowed.
    pub struct RemediationTrigger where (not_empty()) {
        optional {
            /// Repair only while at most this many Machines are unhealthy: a number or a percentage.
            unhealthy_less_than_or_equal_to: Option<IntOrString>,
            /// Repair only while the number of unhealthy Machines is in this range, such as "[3-5]".
            /// It overrides unhealthyLessThanOrEqualTo.
            unhealthy_in_range: Option<String> where text(32).matching(r"\[[0-9]+-[0-9]+\]"),
        }
    }

    /// Names a remediation template in the same namespace.
    pub struct RemediationTemplateRef {
        required {
            /// The template's API group and version.
            api_version: String where group_and_version(),
            /// The template's kind.
            kind: String where kind_name(),
            /// The template's name.
            name: String where dns_name(253),
        }
    }

    /// The result of the latest check.
    pub struct MachineHealthCheckStatus where (not_empty()) {
        optional {
            /// What is known about the check. RemediationAllowed says whether repairs are held back.
            conditions: Conditions,
            /// How many Machines are checked.
            expected_machines: Option<i32> where at_least(0),
            /// How many of them are healthy.
            current_healthy: Option<i32> where at_least(0),
            /// How many more may become unhealthy before repairs are held back.
            remediations_allowed: Option<i32> where at_least(0),
            /// The metadata.generation that this status was computed from.
            observed_generation: Option<i64> where at_least(1),
            /// The names of the Machines that are checked.
            targets: Vec<String> where list(10000).or_empty().of(text(253)),
            /// Fields for clients of older API versions.
            deprecated: Deprecated<LegacyConditions>,
        }
    }
}
