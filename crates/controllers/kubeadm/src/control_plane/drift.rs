//! Whether a Machine is still what the control plane's spec asks for, and which fields say otherwise.

use jiff::{SignedDuration, Timestamp};
use keelwright_api::annotations::{CERTIFICATES_EXPIRY, CLONED_FROM_GROUP_KIND, CLONED_FROM_NAME};
use keelwright_api::bootstrap::KubeadmConfig;
use keelwright_api::condition_types::UP_TO_DATE;
use keelwright_api::control_plane::KubeadmControlPlane;
use keelwright_api::meta::Condition;
use keelwright_contract::age;
use keelwright_object::{ApiObject, Object};

use super::adoption::as_built::{as_built, was_adopted_under_another_template};
use super::health::unknown;
use super::intent::{ANNOTATION, Intent};
use super::observed::Replica;
use super::versions;

const CONFIG: &str = "spec.kubeadmConfigSpec";

const CERTIFICATES: &str = "spec.rollout.before.certificatesExpiryDays";

const DEFAULT_VALIDITY_DAYS: i32 = 365;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Drift {
    /// The fields that have changed since the Machine was made; none if it is up to date.
    Known(Vec<String>),
    /// Why there is no telling.
    Unknown(String),
}

impl Drift {
    pub(super) fn of(
        control_plane: &KubeadmControlPlane,
        replica: &Replica,
        init_config: Option<&KubeadmConfig>,
        now: Timestamp,
    ) -> Self {
        let Replica { machine, parts, .. } = replica;
        let Some(config) = &parts.config else {
            return Self::Unknown(format!("The KubeadmConfig of Machine {} is missing", machine.name()));
        };
        let Some(infrastructure) = &parts.infrastructure else {
            let kind = &machine.spec.infrastructure_ref.kind;
            return Self::Unknown(format!("The {kind} of Machine {} is missing", machine.name()));
        };
        let Some(mut fields) = config_changes(control_plane, config, init_config) else {
            return Self::Unknown(format!(
                "The annotation {ANNOTATION} of KubeadmConfig {} is damaged or from a newer Keelwright",
                config.name()
            ));
        };
        if !versions::has_wanted_version(machine, control_plane) {
            fields.push("spec.version".to_owned());
        }
        if is_from_another_template(control_plane, infrastructure) {
            fields.push("spec.machineTemplate.spec.infrastructureRef".to_owned());
        }
        if let Some(after) = &control_plane.spec.rollout.after
            && age::created(machine) < after.0
            && after.0 <= now
        {
            fields.push("spec.rollout.after".to_owned());
        }
        if renewal_due(control_plane, replica).is_some_and(|due| due <= now) {
            fields.push(CERTIFICATES.to_owned());
        }
        Self::Known(fields)
    }

    pub(super) fn is_outdated(&self) -> bool {
        matches!(self, Self::Known(fields) if !fields.is_empty())
    }

    pub(super) fn condition(&self) -> Condition {
        match self {
            Self::Unknown(cause) => unknown(UP_TO_DATE, "UpToDateUnknown", cause),
            Self::Known(fields) if fields.is_empty() => Condition::new(UP_TO_DATE, true, UP_TO_DATE),
            Self::Known(fields) => {
                let lines: Vec<_> = fields
                    .iter()
                    .map(|field| {
                        if field == CERTIFICATES {
                            format!("* Its certificates expire within {field}")
                        } else {
                            format!("* {field} has changed")
                        }
                    })
                    .collect();
                Condition::new(UP_TO_DATE, false, "NotUpToDate").with_message(lines.join("\n"))
            }
        }
    }
}

/// The fields in which the control plane now asks for another config; `None` if the record is unreadable.
pub(super) fn config_changes(
    control_plane: &KubeadmControlPlane,
    config: &KubeadmConfig,
    init_config: Option<&KubeadmConfig>,
) -> Option<Vec<String>> {
    let wanted = &control_plane.spec.kubeadm_config_spec;
    let built = || as_built(config, init_config, wanted);
    let record = match config.annotation(ANNOTATION) {
        Some(text) => Intent::parse(text)?,
        None => Intent::of(&built()),
    };
    Some(record.changes(wanted, built).iter().map(|path| format!("{CONFIG}.{path}")).collect())
}

pub(super) fn is_from_another_template(control_plane: &KubeadmControlPlane, infrastructure: &Object) -> bool {
    let template = &control_plane.spec.machine_template.spec.infrastructure_ref;
    let differs =
        |annotation, wanted: &str| infrastructure.annotation(annotation).is_some_and(|was| was != wanted);
    differs(CLONED_FROM_NAME, &template.name)
        || differs(CLONED_FROM_GROUP_KIND, &format!("{}.{}", template.kind, template.api_group))
        || was_adopted_under_another_template(control_plane, infrastructure)
}

/// The Machine's own annotation is for users, who may have renewed its certificates by hand.
pub(super) fn recorded_expiry(replica: &Replica) -> Option<&str> {
    let from_config = || replica.parts.config.as_ref()?.annotation(CERTIFICATES_EXPIRY);
    replica.machine.annotation(CERTIFICATES_EXPIRY).or_else(from_config)
}

/// When `rollout.before` has this Machine replaced.
pub(super) fn renewal_due(control_plane: &KubeadmControlPlane, replica: &Replica) -> Option<Timestamp> {
    let days = control_plane.spec.rollout.before.certificates_expiry_days;
    let days = days.filter(|days| *days < validity_days(control_plane))?;
    let expiry: Timestamp = recorded_expiry(replica)?.parse().ok()?;
    expiry.checked_sub(SignedDuration::from_hours(i64::from(days) * 24)).ok()
}

pub(super) fn validity_days(control_plane: &KubeadmControlPlane) -> i32 {
    let config = &control_plane.spec.kubeadm_config_spec.cluster_configuration;
    config.certificate_validity_period_days.unwrap_or(DEFAULT_VALIDITY_DAYS)
}
