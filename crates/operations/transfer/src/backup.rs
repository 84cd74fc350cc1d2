//! The management state at one instant.

use std::collections::BTreeSet;

use jiff::Timestamp;
use keelwright_client::Server;
use keelwright_engine::manager;
use keelwright_object::{ApiObject, Object, Resource};
use serde_json::Value;

use crate::catalog::Catalog;
use crate::error::Result;
use crate::graph::Graph;
use crate::journal_format::situation;
use crate::plan::{ObjectsToCopy, Origin, selection};
use crate::side::Side;
use crate::{Error, Id, MOST_OBJECTS, ObjectError, Session, Subject};

#[derive(Clone, Debug, PartialEq)]
pub struct Backup {
    pub created: Timestamp,
    /// Ordered by [`Id`].
    pub(crate) objects: Vec<Object>,
    /// The one namespace that was asked for, if any.
    pub(crate) namespace: Option<String>,
    /// False for files that another tool may have written, or someone may have sorted out.
    pub(crate) is_snapshot: bool,
}

impl Backup {
    /// Reads every kind at one revision of the API server's storage, and so pauses nothing.
    pub async fn take(server: &dyn Server, namespace: Option<&str>, session: &Session) -> Result<Self> {
        Self::take_some(server, namespace, session, |graph, catalog| {
            graph.part(&selection::for_backup(graph, catalog, namespace))
        })
        .await
    }

    /// As [`take`](Self::take), with just the objects that a move of `subject` would copy.
    pub async fn of_a_move(server: &dyn Server, subject: &Subject, session: &Session) -> Result<Self> {
        let choose =
            |graph: &Graph, catalog: &Catalog| selection::for_move(graph, catalog, subject).to_copy.graph;
        let backup = Self::take_some(server, Some(&subject.namespace), session, choose).await?;
        if subject.cluster.is_some() && backup.objects.is_empty() {
            return Err(Error::refused(format!("there is no {subject}")));
        }
        Ok(backup)
    }

    async fn take_some(
        server: &dyn Server,
        namespace: Option<&str>,
        session: &Session,
        choose: impl Fn(&Graph, &Catalog) -> Graph,
    ) -> Result<Self> {
        let choose = &choose;
        let read = || async move {
            let side = &Side::open("the management cluster", server, session).await?;
            let (revision, journal) = side.revision().await?;
            // A backup taken in the middle of a transfer could not be restored safely.
            if let Some(journal) = journal {
                return Err(Error::refused(situation(&journal)));
            }
            Ok(choose(&Graph::new(side.survey(namespace, Some(&revision)).await?), &side.catalog))
        };
        session.step("Reading", 0);
        let objects: Vec<_> = session.retry(read).await?.into_objects().collect();
        if objects.len() > MOST_OBJECTS {
            let count = objects.len();
            return Err(Error::refused(format!(
                "these are {count} objects, and the limit is {MOST_OBJECTS}; back up one namespace at a time"
            )));
        }
        Ok(Self {
            created: Timestamp::now(),
            objects,
            namespace: namespace.map(str::to_owned),
            is_snapshot: true,
        })
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    pub fn ids(&self) -> Vec<Id> {
        self.objects.iter().map(Id::of).collect()
    }

    /// Tells this backup from any other, however it is stored.
    pub(crate) fn digest(&self) -> String {
        let digests = self
            .objects
            .iter()
            .map(|object| keelwright_pki::sha256(serde_json::to_vec(object).unwrap_or_default()));
        format!("{:.16}", keelwright_pki::sha256_hex(digests.flatten().collect::<Vec<_>>()))
    }

    pub(crate) fn into_objects_to_copy(mut self) -> ObjectsToCopy {
        self.objects.iter_mut().for_each(manager::lift_pause);
        let origin = match (self.is_snapshot, &self.namespace) {
            (true, None) => Origin::WholeBackup,
            (true, Some(_)) => Origin::NamespaceBackup,
            (false, _) => Origin::Directory,
        };
        // Restoring an object that was deleted with `orphan` would have its dependents deleted with it.
        let is_orphaning = |object: &Object| object.is_deleting() && object.has_finalizer("orphan");
        let graph = Graph::new(self.objects.into_iter().filter(|object| !is_orphaning(object)));
        ObjectsToCopy { graph, shared: BTreeSet::new(), origin }
    }
}

/// Reads one saved object.
pub(crate) fn parse_object(json: Value) -> Result<Object, ObjectError> {
    let text = |name: &str| json[name].as_str().filter(|text| !text.is_empty());
    let (api_version, kind) = text("apiVersion").zip(text("kind")).ok_or(ObjectError::NoKind)?;
    let resource = Resource::named(api_version, kind);
    let object = Object::from_json(resource, json).map_err(|_| ObjectError::MalformedMetadata)?;
    if object.name().is_empty() {
        return Err(ObjectError::NoName);
    }
    if !matches!(object.body["spec"], Value::Null | Value::Object(_)) {
        return Err(ObjectError::MalformedSpec);
    }
    Ok(object)
}
