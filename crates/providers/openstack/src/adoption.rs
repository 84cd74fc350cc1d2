//! Taking over the resources that Cluster API's own OpenStack provider created for an object.
//!
//! They have no mark of ours, and get none: a takeover changes nothing in the cloud, so the other provider can come
//! back. Their IDs are in the object's status. Where `clusterctl move` has dropped that, they are found by name, as
//! that provider finds them. Once recorded they count as ours, like any whose mark was removed.

mod cluster;
mod pool;
mod server;

use keelwright_engine::state::Field;
use keelwright_engine::{Plan, Wait};
use keelwright_object::{ApiObject, Kind};

use crate::access::has_connected;
use crate::client::{Cloud, CloudError, Entity, Record};
use crate::controller::CloudController;
use crate::entities::FloatingIp;
use crate::machine::MachineController;
use crate::ownership::{ResourceRole, parse_mark};
use crate::template::TemplateController;
use crate::{reasons, state};

/// How the description starts on a floating IP that the other provider allocated for a cluster.
const ALLOCATED: &str = "Created by cluster-api-provider-openstack cluster ";

/// We add the finalizer and record the project in one write, so a finalizer alone comes from another controller.
pub(crate) fn is_inherited(object: &impl ApiObject, finalizer: Option<&str>) -> bool {
    finalizer.is_some_and(|finalizer| object.has_finalizer(finalizer)) && !has_connected(object)
}

/// The controller of a kind that the other provider may have reconciled.
pub(crate) trait Adopting: CloudController {
    /// Called in place of `read` while the object [is inherited](is_inherited).
    fn inherited_resources(
        _: &Self::Object,
        _: &Self::Cached,
        _: &Cloud,
    ) -> impl Future<Output = Result<InheritedResources, CloudError>> + Send {
        async { Ok(InheritedResources::default()) }
    }
}

/// Its resources belong to its OpenStackServer.
impl Adopting for MachineController {}

/// It has no resources.
impl Adopting for TemplateController {}

#[derive(Default)]
pub(crate) struct InheritedResources {
    /// What to store on the object.
    ids: Vec<(Field<String>, String)>,
    /// Why some are not known. Taking over the rest would make some resource twice, or leave one behind.
    gaps: Vec<String>,
}

impl InheritedResources {
    fn add_id(&mut self, field: Field<String>, id: &str) {
        self.ids.push((field, id.to_owned()));
    }

    fn lacks(&mut self, field: &str) {
        self.gaps.push(format!("it has no {field}"));
    }

    fn include<T: Entity>(&mut self, role: &ResourceRole, record: &Record<T>) {
        self.add_id(state::resource_id::<T>(role.name()), &record.id);
    }

    /// Includes the resource with this ID. Finding it also proves that the credentials are the right ones.
    async fn look_up_id<T: Entity>(
        &mut self,
        role: &ResourceRole,
        id: &str,
        cloud: &Cloud,
    ) -> Result<Option<Record<T>>, CloudError> {
        let found = cloud.get::<T>(id).await?;
        match &found {
            Some(record) => self.include(role, record),
            None => self.gaps.push(format!("the project has no {} {id}", T::COLLECTION.noun)),
        }
        Ok(found)
    }

    /// Includes the resource with this ID or, without one, the only resource with this name.
    async fn look_up<T: Entity>(
        &mut self,
        role: &ResourceRole,
        id: Option<&String>,
        name: &str,
        cloud: &Cloud,
    ) -> Result<Option<Record<T>>, CloudError> {
        match id {
            Some(id) => self.look_up_id(role, id, cloud).await,
            None => Ok(self.include_only(role, &format!("named {name}"), named(name, cloud).await?)),
        }
    }

    /// `described` says what the candidates have in common.
    fn include_only<T: Entity>(
        &mut self,
        role: &ResourceRole,
        described: &str,
        candidates: Vec<Record<T>>,
    ) -> Option<Record<T>> {
        match <[_; 1]>::try_from(candidates) {
            Ok([only]) => {
                self.include(role, &only);
                Some(only)
            }
            Err(all) => {
                self.gaps.push(format!("the project has {} {}s {described}", all.len(), T::COLLECTION.noun));
                None
            }
        }
    }

    /// Includes the floating IP with this address, unless it was someone else who allocated it.
    async fn look_up_address(
        &mut self,
        role: &ResourceRole,
        address: Option<&str>,
        cloud: &Cloud,
    ) -> Result<(), CloudError> {
        let Some(address) = address.filter(|text| text.parse::<std::net::IpAddr>().is_ok()) else {
            return Ok(());
        };
        let found = cloud.list_in_project::<FloatingIp>(&[("floating_ip_address", address)]).await?;
        found.iter().filter(|ip| ip.description.starts_with(ALLOCATED)).for_each(|ip| self.include(role, ip));
        Ok(())
    }

    /// Records all of the resources, or else none.
    pub(crate) fn take_over<K: Kind, A>(&self, plan: &mut Plan<K, A>) -> Result<(), Wait> {
        if let Some(gap) = self.gaps.first() {
            let message = format!(
                "Another controller has worked on it, and what that made cannot be told: {gap}. Let that controller \
                 finish, and rename what has the same name but is not this object's. If nothing exists for it in the \
                 cloud, remove its finalizer"
            );
            return Err(Wait { reason: reasons::MADE_ELSEWHERE, message });
        }
        for (field, id) in &self.ids {
            plan.set_state(field, id);
        }
        Ok(())
    }
}

/// One with our mark has the same name only because it is another object's.
async fn named<T: Entity>(name: &str, cloud: &Cloud) -> Result<Vec<Record<T>>, CloudError> {
    let mut found = cloud.list_in_project::<T>(&[("name", name)]).await?;
    found.retain(|record| record.name == name && parse_mark(record).is_none());
    Ok(found)
}
