//! Chooses the error that conditions show for an outage. It changes seldom, since each change is a write to every
//! Machine.

/// The error that is shown is replaced once this many probes in a row have failed in other ways.
const FIRST_THRESHOLD: u32 = 3;
/// The threshold doubles with each replacement up to this, because some errors differ every time, as with a request
/// ID.
const HIGHEST_THRESHOLD: u32 = 720;

#[derive(Default)]
pub(super) struct Cause {
    shown: Option<String>,
    /// Probes since the error that is shown was last seen.
    absences: u32,
    changes: u32,
}

impl Cause {
    pub(super) fn record(&mut self, error: String) {
        let shown = self.shown.get_or_insert_with(|| error.clone());
        self.absences = if wording(shown).eq(wording(&error)) { 0 } else { self.absences + 1 };
        if self.absences >= (FIRST_THRESHOLD << self.changes.min(16)).min(HIGHEST_THRESHOLD) {
            *self = Self { shown: Some(error), absences: 0, changes: self.changes.saturating_add(1) };
        }
    }

    pub(super) fn shown(&self) -> &str {
        self.shown.as_deref().unwrap_or_default()
    }
}

/// Without the ports and times that vary between probes.
fn wording(error: &str) -> impl Iterator<Item = char> {
    error.chars().filter(|character| !character.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown_over_time(errors: impl IntoIterator<Item = String>) -> Vec<String> {
        let mut cause = Cause::default();
        let mut shown = Vec::new();
        for error in errors {
            cause.record(error);
            shown.push(cause.shown().to_owned());
        }
        shown.dedup();
        shown
    }

    #[test]
    fn a_new_error_that_lasts_is_shown_and_one_that_alternates_or_counts_is_not() {
        let errors = ["refused", "reset", "refused", "reset", "refused"].map(String::from);
        let expiries = (1..100).map(|seconds| format!("expired {seconds} s ago"));
        assert_eq!(shown_over_time(errors.into_iter().chain(expiries)), ["refused", "expired 3 s ago"]);
    }

    #[test]
    fn errors_that_never_repeat_seldom_change_what_is_shown() {
        assert_eq!(shown_over_time((1..1000).map(|length| "x".repeat(length))).len(), 9);
    }
}
