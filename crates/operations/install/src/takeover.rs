//! Taking the place of Cluster API's own providers.
//!
//! Their objects need no edit, since our controllers adopt them as they are. What changes hands is the CRDs, the
//! webhooks and the inventory. Nothing is remembered: whatever is still theirs is found and taken again.

mod findings;
mod unsupported;

use futures::future::try_join_all;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_admission::Guard;
use keelwright_admission::chain::{self, Denial};
use keelwright_admission::registration::{converter, installed_crds};
use keelwright_api::labels::PROVIDER;
use keelwright_client::{FIELD_MANAGER, Scope};
use keelwright_contract::inventory;
use keelwright_engine::Shard;
use keelwright_object::json::merge_patch;
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::{Value, json};

pub use self::findings::Takeover;
use self::findings::{CA_INJECTION, CrdToTake, is_not_marked_as_ours, must_call};
use self::unsupported::Inspector;
use crate::manifests::cluster_scoped;
use crate::target::stored_resource;
use crate::{Error, Target};

impl Target {
    /// Finds what is left of the providers that these groups of controllers replace. It reads none of their objects.
    pub async fn find_predecessors(&self, groups: &[&str], shard: &Shard) -> Result<Takeover, Error> {
        let replaced = inventory::BUILT_IN.iter().filter(|provider| groups.contains(&provider.group));
        let names: Vec<_> = replaced.map(|provider| provider.name).collect();
        if names.is_empty() {
            return Ok(Takeover::default());
        }
        let scope =
            Scope { labels: Some(format!("{PROVIDER} in ({})", names.join(","))), ..Scope::default() };
        let kinds = [
            Resource::of::<Deployment>(),
            Resource::of::<Pod>(),
            Resource::of::<MutatingWebhookConfiguration>(),
            Resource::of::<ValidatingWebhookConfiguration>(),
            inventory::resource(),
        ];
        let parts = try_join_all(kinds.iter().map(|kind| self.list(kind, &scope))).await?.concat();

        // CRDs are large, and on most days all of them are ours.
        let crds = Resource::of::<CustomResourceDefinition>();
        let listed = self.list(&crds, &Scope { metadata_only: true, ..scope }).await?;
        let unmarked = listed.iter().filter(|crd| is_not_marked_as_ours(crd));
        let crds: Vec<_> =
            try_join_all(unmarked.map(|crd| self.find(crd))).await?.into_iter().flatten().collect();
        let defined = if crds.is_empty() { Vec::new() } else { installed_crds() };
        Ok(Takeover::of(parts, crds, &defined, shard))
    }

    /// Adds what their objects say: how many there are, what we would not honour, and whether their webhooks answer.
    pub async fn examine(&self, takeover: &mut Takeover, guards: &[Guard]) -> Result<(), Error> {
        let inspector = Inspector::of(takeover.crds.iter().filter_map(|crd| crd.defined.as_ref()));
        let mut probed = Vec::new();
        for CrdToTake { live, defined } in &takeover.crds {
            let objects = match self.list(&stored_resource(live)?, &Scope::default()).await {
                Ok(objects) => objects,
                // Objects that are stored in an older version need the conversion webhook, which is down.
                Err(error) => {
                    takeover.unsupported.push(format!("{} was not checked: {error}", live.name()));
                    continue;
                }
            };
            let Some(sample) = objects.first() else { continue };
            if defined.is_none() {
                takeover.unsupported.push(unsupported::kind(&objects));
                continue;
            }
            takeover.counts.push((sample.resource.kind.to_string(), objects.len()));
            for object in &objects {
                let stored = keelwright_conversion::as_stored(json!(object));
                let mut problems = inspector.problems(object, &stored);
                problems.extend(self.refusals_by(guards, &object.resource, &stored).await);
                takeover.unsupported.extend(problems.iter().map(|problem| format!("{object:?}: {problem}")));
            }
            // Controllers that run outside the cluster show only by their webhooks.
            let called = takeover.webhooks.iter().find(|hooks| must_call(hooks, &sample.resource));
            if let Some(hooks) = called.filter(|hooks| !probed.contains(&hooks.label(PROVIDER))) {
                probed.push(hooks.label(PROVIDER));
                if takeover.running.is_empty() && self.admits_an_update(sample).await {
                    takeover.running.push(format!("whatever answers for {hooks:?}"));
                }
            }
        }
        Ok(())
    }

    async fn refusals_by(&self, guards: &[Guard], kind: &Resource, object: &Value) -> Vec<String> {
        match chain::check_guards(guards, kind, &chain::request(None, Some(object)), &self.server).await {
            Ok(_warnings) => Vec::new(),
            Err(Denial::Invalid(refusal)) => vec![refusal],
            Err(Denial::Unread(error)) => vec![format!("it was not checked: {error}")],
        }
    }

    /// The step before our CRDs are applied over theirs. With a `webhook_url` it is `run` that will apply them.
    pub async fn begin_takeover(&self, takeover: &Takeover, webhook_url: Option<&str>) -> Result<(), Error> {
        let converter = json!(converter(webhook_url));
        for CrdToTake { live, defined } in &takeover.crds {
            let Some(defined) = defined else { continue };
            let mut conversion = json!(defined.spec.conversion);
            if conversion.is_object() {
                conversion["webhook"]["clientConfig"] = converter.clone();
            }
            // An apply would leave their destination beside ours, and cert-manager would keep putting its CA there.
            let mut patch = json!({ "metadata": { "annotations": { CA_INJECTION: null } } });
            if let Some(change) = merge_patch(&live.body["spec"]["conversion"], &conversion) {
                patch["spec"] = json!({ "conversion": change });
            }
            self.patch(live, &patch).await?;
            if webhook_url.is_some() {
                // `run` changes only the CRDs that it has applied something to.
                let mut claim = cluster_scoped::<CustomResourceDefinition>(live.name(), json!({}));
                claim.set_label(PROVIDER, live.label(PROVIDER).unwrap_or_default());
                self.apply_as(FIELD_MANAGER, &claim).await?;
            }
        }
        self.delete_all(&takeover.entries).await
    }

    /// The step after our webhooks are registered, so that nothing is stored unchecked.
    pub async fn finish_takeover(&self, takeover: &Takeover) -> Result<(), Error> {
        self.delete_all(&takeover.webhooks).await
    }

    async fn delete_all(&self, objects: &[Object]) -> Result<(), Error> {
        try_join_all(objects.iter().map(|object| self.delete(object))).await.map(drop)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
