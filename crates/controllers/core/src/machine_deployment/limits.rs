//! A MachineDeployment's limits, as numbers of Machines.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use keelwright_api::cluster::{MachineDeploymentSpec, RolloutStrategyType};
use keelwright_engine::Wait;

use crate::members::wanted_replicas;
use crate::reasons;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limits {
    pub(super) replicas: usize,
    /// The most Machines that may exist during a rollout, counting those that are being deleted.
    pub(super) most: usize,
    /// `maxSurge`, although at zero replicas there is no rollout to use it.
    pub(super) surge: usize,
    /// The fewest available Machines that a rollout may leave.
    pub(crate) fewest_available: usize,
    pub(super) is_on_delete: bool,
    pub(super) remediations_in_flight: usize,
}

impl Limits {
    pub(crate) fn of(spec: &MachineDeploymentSpec) -> Result<Self, Wait> {
        let replicas = wanted_replicas(spec.replicas)?;
        let strategy = spec.rollout.strategy.clone().unwrap_or_default();
        let resolve = |field, value: &Option<IntOrString>, rounding, default| {
            value.as_ref().map_or(Ok(default), |value| share(field, value, replicas, rounding))
        };
        let rolling = &strategy.rolling_update;
        let is_on_delete = strategy.type_ == RolloutStrategyType::OnDelete;
        let (surge, unavailable) = if is_on_delete {
            (0, 0)
        } else {
            let surge = resolve("maxSurge", &rolling.max_surge, Rounding::Up, 1)?;
            let unavailable = resolve("maxUnavailable", &rolling.max_unavailable, Rounding::Down, 0)?;
            // With neither, a rollout could never take its first step.
            (surge, unavailable.max(usize::from(surge == 0)))
        };
        Ok(Self {
            replicas,
            most: if replicas == 0 { 0 } else { replicas.saturating_add(surge) },
            surge,
            fewest_available: replicas.saturating_sub(unavailable),
            is_on_delete,
            remediations_in_flight: resolve(
                "maxInFlight",
                &spec.remediation.max_in_flight,
                Rounding::Up,
                usize::MAX,
            )?,
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Rounding {
    Up,
    Down,
}

/// The value of `field`, which is a number or a percentage of `total`.
pub(crate) fn share(
    field: &str,
    value: &IntOrString,
    total: usize,
    rounding: Rounding,
) -> Result<usize, Wait> {
    let of_total = |percent: usize| match rounding {
        Rounding::Up => percent.saturating_mul(total).div_ceil(100),
        Rounding::Down => percent.saturating_mul(total) / 100,
    };
    let number = match value {
        IntOrString::Int(number) => usize::try_from(*number).ok(),
        IntOrString::String(text) => {
            text.strip_suffix('%').and_then(|digits| digits.parse().ok()).map(of_total)
        }
    };
    number.ok_or_else(|| Wait {
        reason: reasons::INVALID_SPEC,
        message: format!(
            "{field} must be a number such as 2, or a percentage such as \"25%\", and not negative"
        ),
    })
}
