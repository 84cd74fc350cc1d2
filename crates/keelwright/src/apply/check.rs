//! The dry run, which must also judge objects that depend on a Namespace, CRD or class in the same input.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::Result;
use keelwright_admission::registration::installed_crds;
use keelwright_api::cluster::{Cluster, ClusterClass};
use keelwright_manifest::{Document, Problem, Problems, Schemas};
use keelwright_object::{ApiObject, Key, Object, Resource};
use keelwright_preview::{Edit, STAND_IN_NAMESPACE};
use kube::api::PatchParams;
use serde_json::{Value, json};

use super::mode::ApplyMode;
use super::{Applier, Batch, Item, Outcome, refusal, rejected};
use crate::management::{GroupKind, Management};
use crate::output;

/// The webhook whose refusals depend on other objects. A Status names a webhook only in its message.
const GUARDS: &str = "\"guards.keelwright.io\"";

/// Gives what to send for an object that exists already, or `None` to leave it as it is.
pub(crate) type Reapply = fn(Value, &Object) -> Option<Value>;

/// The schemas of the kinds that this program serves.
pub(crate) static OWN_SCHEMAS: LazyLock<Schemas> =
    LazyLock::new(|| Schemas::new(&installed_crds().iter().map(|crd| json!(crd)).collect::<Vec<_>>()));

impl<'a> Batch<'a> {
    /// Fails with every problem that the server finds. `namespace` is the one that the user gave, if any.
    pub(crate) async fn check(
        management: &'a Management,
        documents: &'a [Document],
        namespace: Option<&str>,
        reapply: Reapply,
    ) -> Result<Self> {
        let (batch, problems) =
            Self::dry_run(management, documents, namespace, reapply, Applier::Ourselves).await?;
        Problems::check(problems).map_err(rejected)?;
        Ok(batch)
    }

    /// The objects that the server would take, and the problems of the others. It prints the server's warnings.
    pub(crate) async fn dry_run(
        management: &'a Management,
        documents: &'a [Document],
        namespace: Option<&str>,
        reapply: Reapply,
        applier: Applier<'_>,
    ) -> Result<(Self, Vec<Problem>)> {
        let mut ordered = documents.iter().collect::<Vec<_>>();
        ordered.sort_by_key(|document| rank(document));
        let (collecting, warnings) = management.collecting_warnings();
        let mut checker = Checker {
            management: &collecting,
            namespace,
            reapply,
            applier,
            earlier: EarlierDocuments::default(),
        };
        let mut shown = BTreeSet::new();
        let mut batch = Self { management, items: Vec::new(), edits: Vec::new() };
        let mut problems = Vec::new();
        for document in ordered {
            let checked = checker.check(document).await?;
            let warnings = Vec::from_iter(warnings.try_iter());
            match checked {
                Ok((item, after)) => {
                    // A Cluster's warnings are about its class as stored, not as the input has it.
                    let is_outdated = checker.earlier.changes_a_class && item.resource.is::<Cluster>();
                    for text in warnings.into_iter().filter(|text| !is_outdated && shown.insert(text.clone()))
                    {
                        output::note(format_args!("warning: {}", document.problem("", text)));
                    }
                    batch.edits.push(Edit::new(item.live.clone(), after));
                    batch.items.push(item);
                }
                Err(found) => problems.extend(found),
            }
        }
        if checker.earlier.changes_a_class {
            problems.extend(batch.judge_clusters_by_new_classes().await?);
        }
        Ok((batch, problems))
    }

    /// Takes out the Clusters that their guard would refuse once the classes are stored.
    async fn judge_clusters_by_new_classes(&mut self) -> Result<Vec<Problem>> {
        let mut problems = Vec::new();
        for (index, denial) in judge_clusters(self.management, &mut self.edits).await?.into_iter().rev() {
            self.edits.remove(index);
            problems.splice(..0, refusal::of_webhook(self.items.remove(index).document, &denial));
        }
        Ok(problems)
    }
}

async fn judge_clusters(management: &Management, edits: &mut [Edit]) -> Result<BTreeMap<usize, String>> {
    let mut guards = keelwright_topology::guards();
    guards.retain(|guard| guard.resource.is::<Cluster>());
    Ok(keelwright_preview::judge_in_turn(management.server.clone(), &guards, edits).await?)
}

/// Controllers begin when the Cluster appears, so Secrets and templates go before it. What names a
/// Cluster goes after it, so that an interrupted apply leaves nothing that deleting clusters would miss.
fn rank(document: &Document) -> u8 {
    match (document.group(), document.kind()) {
        ("", "Namespace") | ("apiextensions.k8s.io", _) => 0,
        ("cluster.x-k8s.io", "Cluster") => 2,
        _ if document.text("/spec/clusterName").is_empty() => 1,
        _ => 3,
    }
}

struct Checker<'a, 'n> {
    management: &'n Management,
    namespace: Option<&'n str>,
    reapply: Reapply,
    applier: Applier<'n>,
    earlier: EarlierDocuments<'a>,
}

#[derive(Default)]
struct EarlierDocuments<'a> {
    objects: BTreeMap<(GroupKind, Key), &'a Document>,
    new_namespaces: BTreeSet<&'a str>,
    changes_a_class: bool,
    /// The CRDs that the input makes or changes. Their objects are checked against them, not by the server.
    definitions: BTreeMap<GroupKind, &'a Document>,
    discovered: BTreeMap<(&'a str, &'a str), Option<(Resource, bool)>>,
}

impl<'a> Checker<'a, '_> {
    /// Gives the item with the object that it would make.
    async fn check(&mut self, document: &'a Document) -> Result<Result<(Item<'a>, Object), Vec<Problem>>> {
        let refuse = |field: &str, cause: String| Ok(Err(vec![document.problem(field, cause)]));
        let kind = GroupKind::new(document.group(), document.kind());
        let definition = self.earlier.definitions.get(&kind).copied();
        let Some((resource, is_namespaced)) = self.resource(document, definition).await? else {
            return refuse("kind", unknown_kind(document));
        };
        let namespace = match (document.namespace(), self.namespace) {
            _ if !is_namespaced => "",
            (Some(own), Some(given)) if own != given => {
                return refuse(
                    "metadata.namespace",
                    format!("differs from -n {given}; leave one of them out"),
                );
            }
            (own, _) => own.unwrap_or(self.management.namespace()),
        };
        let key = Key::new(namespace, document.name());
        if let Some(first) = self.earlier.objects.insert((kind, key.clone()), document)
            && first.value() != document.value()
        {
            return refuse("", format!("is also defined, differently, at {}; keep one", first.location()));
        }
        let live = self.management.get(&resource, &key).await?;
        if live.as_ref().is_some_and(Object::is_deleting) {
            return refuse("", "is being deleted; try again once it is gone".into());
        }
        let defined = definition.map(|definition| Schemas::new([definition.value()]));
        let body = defined.as_ref().unwrap_or(&OWN_SCHEMAS).without_nulls(document);
        let body = if let Some(live) = &live { (self.reapply)(body, live) } else { Some(body) };
        let mode = ApplyMode::of(self.applier, live.as_ref());
        let item = Item { document, resource, key, live, body, mode };

        if let Some(problems) = defined.map(|schemas| schemas.check(document)) {
            return Ok(if problems.is_empty() {
                Ok(item.estimate().map(|after| (item, after))?)
            } else {
                Err(problems)
            });
        }
        let tried_in =
            if self.earlier.new_namespaces.contains(namespace) { STAND_IN_NAMESPACE } else { namespace };
        let answer = match item.send(self.management, tried_in, PatchParams::default().dry_run()).await? {
            Err(status) if status.message.contains(GUARDS) && self.may_fit_a_new_class(&item).await? => {
                Ok(item.estimate()?)
            }
            Ok(after) if self.earlier.changes_a_class && item.resource.is::<Cluster>() => {
                Ok(with_variables_of(&item.estimate()?, after))
            }
            answer => answer,
        };
        let outcome = answer.as_ref().ok().map(|after| item.outcome(after));
        self.earlier.changes_a_class |= item.resource.is::<ClusterClass>()
            && outcome.is_some_and(|outcome| outcome != Outcome::Unchanged);
        self.record(document, outcome);
        Ok(answer.map(|after| (item, after)).map_err(|status| refusal::problems(document, &status)))
    }

    /// Whether a Cluster was refused by its class's guard, which saw the classes as they are before the input.
    async fn may_fit_a_new_class(&self, item: &Item<'_>) -> Result<bool> {
        if !self.earlier.changes_a_class {
            return Ok(false);
        }
        let edit = Edit::new(item.live.clone(), item.estimate()?);
        Ok(!judge_clusters(self.management, &mut [edit]).await?.is_empty())
    }

    async fn resource(
        &mut self,
        document: &'a Document,
        definition: Option<&Document>,
    ) -> Result<Option<(Resource, bool)>> {
        let type_ = (document.api_version(), document.kind());
        if let Some(definition) = definition {
            let plural = definition.text("/spec/names/plural").to_owned().into();
            let resource = Resource { plural, ..Resource::named(type_.0, type_.1) };
            return Ok(Some((resource, definition.text("/spec/scope") == "Namespaced")));
        }
        if !self.earlier.discovered.contains_key(&type_) {
            self.earlier.discovered.insert(type_, self.management.discover(type_.0, type_.1).await?);
        }
        Ok(self.earlier.discovered.get(&type_).cloned().flatten())
    }

    /// A refused Namespace or CRD counts as made, so that its error is not repeated for each dependent.
    fn record(&mut self, document: &'a Document, outcome: Option<Outcome>) {
        match (document.group(), document.kind(), outcome) {
            (.., Some(Outcome::Unchanged)) | ("", "Namespace", Some(Outcome::Configured)) => {}
            ("", "Namespace", _) => drop(self.earlier.new_namespaces.insert(document.name())),
            ("apiextensions.k8s.io", "CustomResourceDefinition", _) => {
                let kind = GroupKind::new(document.text("/spec/group"), document.text("/spec/names/kind"));
                self.earlier.definitions.insert(kind, document);
            }
            _ => {}
        }
    }
}

/// The dry run filled in the stored class's defaults, and the real write will get those of the class in the input.
fn with_variables_of(estimate: &Object, mut cluster: Object) -> Object {
    const TOPOLOGY: &str = "/spec/topology";
    let deployments = format!("{TOPOLOGY}/workers/machineDeployments");
    let count = cluster.body.pointer(&deployments).and_then(Value::as_array).map_or(0, Vec::len);
    let holders = (0..count).map(|index| format!("{deployments}/{index}"));
    for holder in holders.chain([TOPOLOGY.into(), format!("{TOPOLOGY}/controlPlane")]) {
        let Some(Value::Object(fields)) = cluster.body.pointer_mut(&holder) else { continue };
        match estimate.body.pointer(&holder) {
            Some(given) if given["name"] != *fields.get("name").unwrap_or(&Value::Null) => {}
            Some(Value::Object(given)) => {
                fields.remove("variables");
                fields
                    .extend(given.get("variables").map(|variables| ("variables".into(), variables.clone())));
            }
            _ => {}
        }
    }
    cluster
}

fn unknown_kind(document: &Document) -> String {
    let remedy = match OWN_SCHEMAS.resembling(document) {
        Some((api_version, kind)) => format!("did you mean {kind} in {api_version}?"),
        None => "check the spelling, or install its CRD".into(),
    };
    format!("the management cluster does not serve this kind in {}; {remedy}", document.api_version())
}
