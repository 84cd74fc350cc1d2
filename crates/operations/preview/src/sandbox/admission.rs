//! Whether the API server would take a controller's write, and what it would make of it.
//!
//! Our own admission rules run here, for every write. Schemas, other people's webhooks and their defaults
//! take a dry run, which costs as much as a write. So clusters that make the same change share one.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelwright_admission::chain;
use keelwright_client::ServerError;
use keelwright_client::redaction::without_values;
use keelwright_conversion::{as_stored, respell};
use keelwright_object::json::merge_patch;
use keelwright_object::{Key, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Sandbox, cluster_of, key_of, refused};
use crate::{STAND_IN_NAMESPACE, versions};

pub(super) fn admit(resource: &Resource, old: Option<&Value>, new: &mut Value) -> Result<(), ServerError> {
    if let Some(stored) = versions::stored(resource) {
        let mut admitted = as_stored(new.clone());
        admit(&stored, old.cloned().map(as_stored).as_ref(), &mut admitted)?;
        *new = respell(admitted, &resource.api_version());
        return Ok(());
    }
    chain::admit_alone(resource, old, new).map_err(|denial| refused(422, denial.to_string()))
}

#[derive(Default)]
pub(super) struct DryRuns(Mutex<BTreeMap<Question, Arc<OnceCell<Answer>>>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Question {
    resource: Resource,
    creates: bool,
    /// The change to the spec and the way back, as merge patches. A field may be immutable only once it is set.
    change: String,
}

struct Answer {
    /// The object and the exact change that were tried.
    name: String,
    change: Value,
    /// What the server did to the spec on top of that.
    amendment: Result<Option<Value>, ServerError>,
}

impl Sandbox {
    /// Has the real server judge the apply of `config`, which leads from `old` to `new`, and amend `new`.
    pub(super) async fn try_out(
        &self,
        resource: &Resource,
        old: Option<&Value>,
        config: &Value,
        new: &mut Value,
    ) -> Result<(), ServerError> {
        let key = key_of(new);
        let spec_before = old.map_or(&Value::Null, |old| &old["spec"]);
        let Some(change) = merge_patch(spec_before, &new["spec"]) else { return Ok(()) };
        // The real server has not seen the earlier simulated change, and might refuse both as one: a skipped
        // version, say.
        let has_moved_on = self.local_write(resource, &key).is_some_and(|local_write| {
            old.is_some() && local_write.before().is_none_or(|before| before["spec"] != *spec_before)
        });
        if has_moved_on {
            return Ok(());
        }

        let mut general = json!([change, old.and_then(|_| merge_patch(&new["spec"], spec_before))]);
        // Whether a template rotates rests on its exact defaults.
        if !resource.kind.ends_with("Template") {
            without_names(
                &mut general,
                &cluster_of(resource, new).map(|cluster| cluster.name).unwrap_or_default(),
            );
        }
        let question =
            Question { resource: resource.clone(), creates: old.is_none(), change: general.to_string() };
        let cell = self.dry_runs.0.lock().entry(question).or_default().clone();
        let ask = || async {
            let amendment = self
                .dry_run(resource, &key, config)
                .await
                .map(|answer| merge_patch(&new["spec"], &answer?["spec"]));
            Answer { name: key.name.clone(), change: change.clone(), amendment }
        };
        let answer = cell.get_or_init(ask).await;
        match &answer.amendment {
            Ok(Some(amendment)) if answer.change == change => json_patch::merge(&mut new["spec"], amendment),
            Ok(_) => {}
            Err(ServerError::Refused { code, message }) => {
                return Err(refused(*code, without_values(message).replace(&answer.name, &key.name)));
            }
            Err(other) => return Err(other.clone()),
        }
        Ok(())
    }

    /// `None` if the server cannot tell, because the kind comes with the edits.
    async fn dry_run(
        &self,
        resource: &Resource,
        key: &Key,
        config: &Value,
    ) -> Result<Option<Value>, ServerError> {
        let mut config = config.clone();
        if let Some(metadata) = config["metadata"].as_object_mut() {
            metadata
                .retain(|name, _| matches!(name.as_str(), "name" | "namespace" | "labels" | "annotations"));
        }
        let mut answer = self.real.apply(resource, key, &config, true).await;
        if matches!(answer, Err(ServerError::Refused { code: 404, .. })) {
            config["metadata"]["namespace"] = STAND_IN_NAMESPACE.into();
            answer = self.real.apply(resource, &Key::new(STAND_IN_NAMESPACE, &key.name), &config, true).await;
        }
        match answer {
            Err(ServerError::Refused { code: 404, .. }) => Ok(None),
            Err(error) if !is_verdict(&error) => {
                Err(self.fail(format!("try out {} {key}", resource.kind), error))
            }
            answer => answer.map(Some),
        }
    }
}

/// Whether the controllers would get the same refusal. They have other rights, and would try again.
fn is_verdict(error: &ServerError) -> bool {
    let ServerError::Refused { code, message } = error else { return false };
    matches!(code, 400 | 413 | 422)
        || message.contains(" denied ")
        // A field that the schema lacks, or a value of the wrong type, comes as an internal error.
        || message.starts_with("failed to create typed patch object")
}

/// Leaves out what differs between clusters that make the same change: their names, and those in references.
fn without_names(value: &mut Value, cluster: &str) {
    match value {
        Value::String(text) if !cluster.is_empty() => *text = text.replace(cluster, "*"),
        Value::Array(items) => items.iter_mut().for_each(|item| without_names(item, cluster)),
        Value::Object(members) => {
            for (name, member) in members {
                if name.ends_with("Ref")
                    && let Some(target) = member.get_mut("name")
                {
                    *target = "*".into();
                }
                without_names(member, cluster);
            }
        }
        _ => {}
    }
}
