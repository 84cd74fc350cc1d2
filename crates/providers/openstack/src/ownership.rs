//! Nothing leaks: no resource is made twice, and only what we made is deleted.
//!
//! The engine stores an object's identity before any step. The create call itself carries a mark,
//! `keelwright:IDENTITY:ROLE`: at the end of the description in Neutron and Octavia, in the metadata in Nova and
//! Cinder. Each reconcile looks for the mark before it creates. Names prove nothing.
//!
//! No service keeps the mark unique: a create that was slow to land can leave two, and a user can copy it. The ID of
//! the one in use is therefore recorded on the object, and [`copies`] judges the others. That record also finds a
//! resource whose mark someone has edited away.

mod copies;

use keelwright_object::{ApiObject, Kind};
use serde_json::{Value, json};

use crate::client::{Cloud, CloudError, Collection, Entity, Query, Record, Request, Service};
use crate::plan::CloudPlan;
use crate::reasons;
use crate::state::{self, slot_of};

const METADATA_KEY: &str = "keelwright-owner";
/// On a server or volume whose create followed an unconfirmed one: the number of its own create.
const CREATE_NUMBER_KEY: &str = "keelwright-attempt";
const LONGEST_DESCRIPTION: usize = 255;

/// What a resource is for. It tells the resource from its owner's others of the same type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ResourceRole {
    name: String,
    text: String,
}

impl ResourceRole {
    /// `name` is in lower case and has no spaces, such as `api` or `port-0`.
    pub(crate) fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), text: String::new() }
    }

    /// With the user's own description, which goes before the mark and is cut to make room for it.
    pub(crate) fn described(self, text: &str) -> Self {
        Self { text: text.to_owned(), ..self }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    fn mark(&self, identity: &str) -> String {
        format!("{}:{}", prefix(identity), self.name)
    }

    fn description(&self, identity: &str) -> String {
        let mark = self.mark(identity);
        let room = LONGEST_DESCRIPTION.saturating_sub(mark.len() + 1);
        format!("{} {mark}", &self.text[..self.text.floor_char_boundary(room)]).trim_start().to_owned()
    }
}

fn prefix(identity: &str) -> String {
    format!("keelwright:{identity}")
}

fn is_marked_in_metadata<T: Entity>() -> bool {
    matches!(T::COLLECTION.service, Service::Compute | Service::Volume)
}

/// The text in the place where we put a mark, whether or not it is one.
fn mark_on<T: Entity>(record: &Record<T>) -> Option<&str> {
    if is_marked_in_metadata::<T>() {
        record.metadata.get(METADATA_KEY)?.as_str()
    } else {
        record.description.rsplit(' ').next()
    }
}

/// The identity and the role in a resource's mark.
pub(crate) fn parse_mark<T: Entity>(record: &Record<T>) -> Option<(&str, &str)> {
    mark_on(record)?.strip_prefix(&prefix(""))?.split_once(':')
}

/// The resources of one type that an object has made, each with the name of its role.
#[derive(Clone, Debug)]
pub(crate) struct Owned<T> {
    ours: Vec<(String, Record<T>)>,
    /// Those with the object's mark that it did not make.
    copies: Vec<Record<T>>,
}

impl<T> Default for Owned<T> {
    fn default() -> Self {
        Self { ours: Vec::new(), copies: Vec::new() }
    }
}

impl<T: Entity> Owned<T> {
    /// Those of `records` that bear the mark of this identity, oldest first.
    pub(crate) fn among(records: impl IntoIterator<Item = Record<T>>, identity: &str) -> Self {
        let prefix = format!("{}:", prefix(identity));
        let role_of = |record: &Record<T>| mark_on(record)?.strip_prefix(&prefix).map(str::to_owned);
        let mut owned: Vec<_> =
            records.into_iter().filter_map(|record| Some((role_of(&record)?, record))).collect();
        owned.sort_by(|(_, a), (_, b)| (&a.created_at, &a.id).cmp(&(&b.created_at, &b.id)));
        Self { ours: owned, copies: Vec::new() }
    }

    /// Adds those of `records` that `owner` has recorded, and that have no mark.
    pub(crate) fn with_recorded(mut self, owner: &impl ApiObject, records: &[Record<T>]) -> Self {
        for (role, id) in state::resource_ids::<T>(owner) {
            if !self.iter().any(|(_, record)| record.id == id) {
                self.ours.extend(
                    records.iter().find(|record| record.id == id).map(|record| (role, record.clone())),
                );
            }
        }
        self
    }

    pub(crate) fn without(&self, ids: &[String]) -> Self
    where
        T: Clone,
    {
        let ours = self.ours.iter().filter(|(_, record)| !ids.contains(&record.id)).cloned().collect();
        Self { ours, copies: Vec::new() }
    }

    /// Duplicates included.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Record<T>)> {
        self.ours.iter().map(|(role, record)| (role.as_str(), record))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ours.is_empty()
    }

    /// The one that a plan for `owner` will keep in this role.
    pub(crate) fn chosen(&self, owner: &impl ApiObject, role: &ResourceRole) -> Option<&Record<T>> {
        let recorded = state::resource_id::<T>(&role.name).of(owner);
        self.in_role(role).find(|record| Some(&record.id) == recorded.as_ref()).or(self.in_role(role).next())
    }

    /// Whether `owner` has had one in this role.
    pub(crate) fn was_kept(owner: &impl ApiObject, role: &ResourceRole) -> bool {
        state::resource_id::<T>(&role.name).of(owner).is_some()
    }

    fn in_role<'a>(&'a self, role: &ResourceRole) -> impl Iterator<Item = &'a Record<T>> {
        self.iter().filter(|(name, _)| *name == role.name).map(|(_, record)| record)
    }
}

impl Cloud {
    /// What `owner` has in these roles.
    pub(crate) async fn owned<T: Entity>(
        &self,
        owner: &impl ApiObject,
        roles: &[ResourceRole],
    ) -> Result<Owned<T>, CloudError> {
        let identity = keelwright_engine::state::identity(owner);
        let mut records = Vec::new();
        for filters in searches::<T>(&identity, roles) {
            let query: Vec<_> = filters.iter().map(|(name, value)| (*name, value.as_str())).collect();
            records.extend(self.list_in_project(&query).await?);
        }
        let mut owned = Owned::among(records, &identity);
        for role in roles {
            let Some(id) = state::resource_id::<T>(&role.name).of(owner) else { continue };
            if !owned.iter().any(|(_, record)| record.id == id) {
                owned.ours.extend(self.get(&id).await?.map(|record| (role.name.clone(), record)));
            }
        }
        Ok(owned.without_copies(owner))
    }

    /// Leaves out what other projects share with ours, and what an administrator's credentials see of them.
    pub(crate) async fn list_in_project<T: Entity>(
        &self,
        query: Query<'_>,
    ) -> Result<Vec<Record<T>>, CloudError> {
        let project = self.scope().await?.project;
        let filter = (!is_marked_in_metadata::<T>()).then_some(("project_id", project.as_str()));
        self.list(&query.iter().copied().chain(filter).collect::<Vec<_>>()).await
    }
}

/// The filters of the lists that together find every mark of these roles.
fn searches<T: Entity>(identity: &str, roles: &[ResourceRole]) -> Vec<Vec<(&'static str, String)>> {
    let described = roles.iter().map(|role| ("description", role.description(identity)));
    match T::COLLECTION.service {
        _ if roles.is_empty() => Vec::new(),
        // Neutron reads a repeated filter as "any of". A few at a time keep the URL short.
        Service::Network => described.collect::<Vec<_>>().chunks(8).map(<[_]>::to_vec).collect(),
        // Nova lets only administrators filter by metadata, so a server also gets a tag to be found by.
        Service::Compute => vec![vec![("tags", prefix(identity))]],
        Service::Volume => {
            let filter = |role: &ResourceRole| json!({ METADATA_KEY: role.mark(identity) }).to_string();
            roles.iter().map(|role| vec![("metadata", filter(role))]).collect()
        }
        _ => described.map(|filter| vec![filter]).collect(),
    }
}

impl<K: Kind> CloudPlan<K> {
    /// The resource in this role. If there is none it is created from `fields`, and a later reconcile gets it.
    pub(crate) fn ensure<'a, T: Entity>(
        &mut self,
        owned: &'a Owned<T>,
        role: &ResourceRole,
        fields: Value,
    ) -> Option<&'a Record<T>> {
        let kept = self.keep(owned, role);
        if kept.is_none() {
            self.send(self.creation::<T>(role, fields));
        }
        kept
    }

    /// The resource in this role, if there is one. Its duplicates are deleted.
    pub(crate) fn keep<'a, T: Entity>(
        &mut self,
        owned: &'a Owned<T>,
        role: &ResourceRole,
    ) -> Option<&'a Record<T>> {
        let kept = owned.chosen(&self.object, role)?;
        owned.in_role(role).filter(|record| record.id != kept.id).for_each(|record| self.discard(record));
        Some(kept)
    }

    /// The marked request that makes a resource. Send it only where [`keep`](Self::keep) found none.
    pub(crate) fn creation<T: Entity>(&self, role: &ResourceRole, mut fields: Value) -> Request {
        let Collection { service, noun, .. } = T::COLLECTION;
        let slot = slot_of::<T>(&role.name);
        if is_marked_in_metadata::<T>() {
            fields["metadata"][METADATA_KEY] = role.mark(&self.identity).into();
            if let number @ 2.. = self.next_create_number(&slot) {
                fields["metadata"][CREATE_NUMBER_KEY] = number.to_string().into();
            }
        } else {
            fields["description"] = role.description(&self.identity).into();
        }
        if service == Service::Compute {
            let theirs = fields["tags"].as_array().into_iter().flatten().cloned();
            fields["tags"] = theirs.chain([prefix(&self.identity).into()]).collect();
        }
        let name = fields["name"].as_str().unwrap_or(&role.name).to_owned();
        Request::create_child::<T>(format!("{noun} {name}"), fields).for_slot(slot)
    }

    /// The ID of the resource that was last kept in this role, even if it has vanished since.
    pub(crate) fn last_kept<T: Entity>(&self, role: &ResourceRole) -> Option<String> {
        self.state(&state::resource_id::<T>(&role.name))
    }

    /// Deletes them all, and returns whether none is left or still to appear.
    pub(crate) fn remove<T: Entity>(&mut self, owned: &Owned<T>) -> bool {
        self.expect_deletion(owned);
        owned.iter().for_each(|(_, record)| self.discard(record));
        let slots = slot_of::<T>("");
        owned.is_empty() && self.expects_nothing(&slots) && self.are_gone(&slots)
    }

    /// Records that we asked for their deletion, so that one read without them proves them gone.
    pub(crate) fn expect_deletion<T: Entity>(&mut self, owned: &Owned<T>) {
        owned.iter().for_each(|(role, _)| self.expect_absence(&slot_of::<T>(role)));
    }

    /// Deletes those in one role, which is forgotten once it is empty. Returns whether it is. The object lives
    /// on, so it need not wait for an unconfirmed create.
    pub(crate) fn remove_role<T: Entity>(&mut self, owned: &Owned<T>, role: &ResourceRole) -> bool {
        let slot = slot_of::<T>(&role.name);
        for record in owned.in_role(role) {
            self.expect_absence(&slot);
            self.discard(record);
        }
        let is_gone = owned.in_role(role).next().is_none() && self.is_gone(&slot);
        if is_gone {
            self.clear_state(&state::resource_id::<T>(&role.name));
            self.forget_absence(&slot);
        }
        is_gone
    }

    /// Adds the tags that a Neutron resource lacks. Neutron takes none at creation.
    pub(crate) fn tag<T: Entity>(&mut self, record: &Record<T>, tags: &[String]) {
        if tags.iter().any(|tag| !record.tags.contains(tag)) {
            let all: std::collections::BTreeSet<_> = record.tags.iter().chain(tags).collect();
            self.send(Request::put(record, "tags", json!({ "tags": all }), format!("tag {record}")));
        }
    }

    fn discard<T: Entity>(&mut self, record: &Record<T>) {
        match record.busy_with() {
            Some(state) => self.poll(reasons::DELETING, format!("The {record} is still {state}")),
            None => self.send(Request::delete(record)),
        }
    }
}

#[cfg(test)]
mod tests;
