//! The limits that stop remediation when so many Machines fail that the cause must lie elsewhere.

use std::ops::RangeInclusive;

use keelwright_api::cluster::RemediationTrigger;
use keelwright_engine::Wait;

use crate::machine_deployment::limits::{Rounding, share};
use crate::reasons;

/// How many more Machines may fail before remediation stops, or why it has stopped.
pub(super) fn headroom(trigger: &RemediationTrigger, total: usize, unhealthy: usize) -> Result<usize, Wait> {
    let (field, allowed) = match (&trigger.unhealthy_in_range, &trigger.unhealthy_less_than_or_equal_to) {
        (Some(range), _) => ("unhealthyInRange", parse_range(range)?),
        (None, Some(most)) => {
            let field = "unhealthyLessThanOrEqualTo";
            (field, 0..=share(field, most, total, Rounding::Down)?)
        }
        (None, None) => return Ok(total - unhealthy),
    };
    if allowed.contains(&unhealthy) {
        return Ok(allowed.end() - unhealthy);
    }
    let (least, most) = allowed.into_inner();
    let message = format!(
        "{unhealthy} of {total} Machines are unhealthy or not yet started, and \
         spec.remediation.triggerIf.{field} allows remediation for {least} to {most}"
    );
    Err(Wait { reason: reasons::TOO_MANY_UNHEALTHY, message })
}

fn parse_range(text: &str) -> Result<RangeInclusive<usize>, Wait> {
    let bounds = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')?.split_once('-'));
    let range = bounds.and_then(|(least, most)| Some(least.parse().ok()?..=most.parse().ok()?));
    range.filter(|range| !range.is_empty()).ok_or_else(|| Wait {
        reason: reasons::INVALID_SPEC,
        message: "unhealthyInRange must look like [1-3], with the smaller number first".into(),
    })
}
