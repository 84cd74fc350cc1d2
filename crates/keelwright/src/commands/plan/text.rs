//! A preview, for people.

use std::collections::BTreeMap;

use keelwright_engine::preview::DeletedMachine;
use keelwright_manifest::Problem;
use keelwright_preview::{Action, ClusterPreview, FieldChange, ObjectChange, Preview, Rollout, Summary};
use serde_json::Value;

use crate::output::some_of;

/// Longer values are cut. The JSON form has them whole.
const LONGEST_VALUE: usize = 160;

pub(super) fn render(preview: &Preview, refused: &[Problem]) -> String {
    let mut lines = Lines::default();
    if !refused.is_empty() {
        lines.line(0, "Refused, so `keelwright up` would apply nothing:");
        refused.iter().for_each(|problem| lines.line(1, problem));
        if !preview.has_changes() {
            return lines.finish();
        }
        lines.paragraph("Without the refused objects:");
    }
    if preview.clusters.len() > 1 {
        lines.fleet(preview);
    }
    if !preview.objects.is_empty() {
        lines.paragraph("Shared objects");
        lines.objects(&preview.objects, true);
    }
    preview.unforeseen.iter().for_each(|note| lines.line(1, format_args!("Not foreseen: {note}")));
    let is_shown =
        |one: &&ClusterPreview| one.has_changes() || !one.waiting.is_empty() || !one.unforeseen.is_empty();
    preview.clusters.iter().filter(is_shown).for_each(|cluster| lines.cluster(cluster));
    let blocked: Vec<String> =
        preview.clusters.iter().filter(|cluster| cluster.is_blocked()).map(title).collect();
    if !blocked.is_empty() {
        lines.paragraph(format_args!(
            "`keelwright up` would fail, because the class cannot be applied to {}.",
            some_of(blocked)
        ));
    }
    lines.paragraph(if preview.has_changes() {
        total(&preview.summary)
    } else {
        "Nothing would change.".into()
    });
    lines.finish()
}

fn total(summary: &Summary) -> String {
    let clusters = match (summary.clusters_changed, summary.clusters) {
        (0, _) => "No cluster would change".to_owned(),
        (changed, all) if changed == all => format!("{} would change", counted(changed, "cluster")),
        (changed, all) => format!("{changed} of {all} clusters would change"),
    };
    let waiting = match summary.clusters_waiting {
        0 => String::new(),
        waiting => format!(", and {waiting} would be left waiting"),
    };
    let pools = match summary.pools_changed {
        0 => String::new(),
        pools => format!(", not counting those of {}", counted(pools, "MachinePool")),
    };
    let updated = match summary.machines_updated {
        0 => String::new(),
        updated => format!("{updated} updated in place, "),
    };
    let Summary { machines_replaced, machines_created, machines_deleted, .. } = summary;
    format!(
        "{clusters}{waiting}. Machines: {updated}{machines_replaced} replaced, {machines_created} created, {machines_deleted} deleted{pools}."
    )
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn title(cluster: &ClusterPreview) -> String {
    format!("{}/{}", cluster.namespace, cluster.name)
}

fn sign(action: Action) -> char {
    match action {
        Action::Create => '+',
        Action::Change | Action::Update | Action::Replace => '~',
        Action::Delete => '-',
    }
}

fn shown(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(LONGEST_VALUE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

#[derive(Default)]
struct Lines(Vec<String>);

impl Lines {
    /// Names and messages come from anybody's objects, and must not steer a terminal.
    fn line(&mut self, depth: usize, text: impl ToString) {
        for (index, line) in text.to_string().lines().enumerate() {
            let line: String =
                line.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect();
            self.0.push(format!("{}{line}", "  ".repeat(depth + usize::from(index > 0))));
        }
    }

    fn paragraph(&mut self, text: impl ToString) {
        if !self.0.is_empty() {
            self.0.push(String::new());
        }
        self.line(0, text);
    }

    fn finish(self) -> String {
        self.0.join("\n")
    }

    fn fleet(&mut self, preview: &Preview) {
        self.paragraph(total(&preview.summary));
        let mut waiting = BTreeMap::<&str, Vec<String>>::new();
        for cluster in &preview.clusters {
            for blocker in &cluster.waiting {
                waiting.entry(&blocker.reason).or_default().push(title(cluster));
            }
        }
        for (reason, mut clusters) in waiting {
            clusters.dedup();
            self.line(1, format_args!("{reason}: {}", some_of(clusters)));
        }

        let width = preview
            .clusters
            .iter()
            .map(|cluster| title(cluster).len())
            .max()
            .unwrap_or(0)
            .max("CLUSTER".len());
        let if_updates =
            |cell: String| if preview.summary.machines_updated > 0 { cell } else { String::new() };
        let updated = if_updates("  UPDATED".into());
        self.paragraph(format_args!(
            "{:width$}  OBJECTS{updated}  REPLACED  CREATED  DELETED  WAITING",
            "CLUSTER"
        ));
        for cluster in &preview.clusters {
            let sum = Summary::of(std::slice::from_ref(cluster));
            let or_more = if sum.pools_changed > 0 { "+" } else { "" };
            let [replaced, created, deleted] =
                [sum.machines_replaced, sum.machines_created, sum.machines_deleted]
                    .map(|count| format!("{count}{or_more}"));
            let updated = if_updates(format!("  {:>7}", sum.machines_updated));
            let reason = cluster.waiting.first().map_or("", |blocker| &blocker.reason);
            let (title, objects) = (title(cluster), cluster.objects.len());
            self.line(
                0,
                format!("{title:width$}  {objects:>7}{updated}  {replaced:>8}  {created:>7}  {deleted:>7}  {reason}")
                    .trim_end(),
            );
        }
    }

    fn cluster(&mut self, cluster: &ClusterPreview) {
        self.paragraph(format_args!("Cluster {}", title(cluster)));
        self.objects(&cluster.objects, false);
        cluster.rollouts.iter().for_each(|rollout| self.rollout(rollout));
        for blocker in &cluster.waiting {
            self.line(1, format_args!("Waiting: {} {}: {}", blocker.kind, blocker.name, blocker.message));
        }
        cluster.unforeseen.iter().for_each(|note| self.line(1, format_args!("Not foreseen: {note}")));
    }

    /// Machines that change alike share their lines.
    fn objects(&mut self, objects: &[ObjectChange], with_namespace: bool) {
        let is_alike = |a: &ObjectChange, b: &ObjectChange| {
            a.kind == "Machine" && (&a.kind, a.action, &a.fields) == (&b.kind, b.action, &b.fields)
        };
        for alike in objects.chunk_by(is_alike) {
            let Some(first) = alike.first() else { continue };
            let names = alike.iter().map(|one| {
                if with_namespace && !one.namespace.is_empty() {
                    format!("{}/{}", one.namespace, one.name)
                } else {
                    one.name.clone()
                }
            });
            self.line(1, format_args!("{} {} {}", sign(first.action), first.kind, some_of(names)));
            self.fields(3, &first.fields);
        }
    }

    fn fields(&mut self, depth: usize, fields: &[FieldChange]) {
        for field in fields {
            let values = if field.hidden {
                "(hidden)".to_owned()
            } else {
                field.before.iter().chain(&field.after).map(shown).collect::<Vec<_>>().join(" → ")
            };
            self.line(depth, format_args!("{} {}: {values}", sign(field.action), field.path));
        }
    }

    fn rollout(&mut self, rollout: &Rollout) {
        let count = |action| rollout.machines.iter().filter(|machine| machine.action == action).count();
        let actions = [
            ("updates", count(Action::Update)),
            ("replaces", count(Action::Replace)),
            ("deletes", count(Action::Delete)),
            ("creates", rollout.created),
        ];
        let actions = actions.into_iter().filter(|(_, count)| *count > 0);
        let mut actions = actions
            .map(|(verb, count)| format!("{verb} {}", counted(count, "Machine")))
            .collect::<Vec<_>>()
            .join(", ");
        if actions.is_empty() {
            actions.push_str("replaces no Machine");
        }
        if rollout.interim > 0 {
            actions.push_str(&format!(", by way of {} more", rollout.interim));
        }
        let remark = if rollout.under_way { " (a rollout is under way already)" } else { "" };
        self.line(1, format_args!("{} {} {actions}{remark}", rollout.kind, rollout.name));

        let digits = rollout.machines.len().to_string().len();
        let width = rollout.machines.iter().map(|machine| machine.name.len()).max().unwrap_or(0);
        for (place, machine) in (1..).zip(&rollout.machines) {
            let verb = match machine.action {
                Action::Update => "updated in place",
                Action::Replace => "replaced",
                _ => "deleted",
            };
            let cause = |field: &String| {
                if field == DeletedMachine::FAILED_HEALTH_CHECK {
                    "a failed health check".to_owned()
                } else {
                    field.clone()
                }
            };
            let causes = machine.because.iter().map(cause).collect::<Vec<_>>().join(", ");
            self.line(
                3,
                format_args!("{place:digits$}. {:width$}  {verb} because of {causes}", machine.name),
            );
        }
        for template in &rollout.templates {
            let remark = if template.fields.is_empty() { ", with no difference to show" } else { "" };
            self.line(3, format_args!("{} {} → {}{remark}", template.kind, template.before, template.after));
            self.fields(4, &template.fields);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_peoples_text_cannot_steer_the_terminal_or_pose_as_a_heading() {
        let mut lines = Lines::default();
        lines.line(1, "a\u{1b}[2J\nCluster b");
        assert_eq!(lines.finish(), "  a\u{fffd}[2J\n    Cluster b");
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        assert_eq!(shown(&"€".repeat(500).into()), format!("\"{}…", "€".repeat(LONGEST_VALUE - 1)));
    }
}
