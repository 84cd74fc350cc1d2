//! What Cluster API's own OpenStack provider made for an object, before we took its place.
//!
//! Those resources bear no mark of ours, and get none: a takeover changes nothing in the cloud, so the other provider
//! can come back. Their IDs are in the object's status. Once noted they count as ours, like any whose mark is lost.

use crate::reasons;
use keelwright_engine::{Plan, Wait};
use keelwright_object::{ApiObject, Kind};

use crate::access::has_connected;
use crate::client::{Cloud, CloudError, Entity, Record};
use crate::entities::FloatingIp;
use crate::ownership::{Role, note_of};

/// How the description starts on a floating IP that the other provider allocated for a cluster.
const ALLOCATED: &str = "Created by cluster-api-provider-openstack cluster ";

/// We add the finalizer and record the project in one write, so an object with only the finalizer was another's.
pub(crate) fn is_inherited(object: &impl ApiObject, finalizer: Option<&str>) -> bool {
    finalizer.is_some_and(|finalizer| object.has_finalizer(finalizer)) && !has_connected(object)
}

#[derive(Debug, Default)]
pub(crate) struct Estate {
    notes: Vec<(String, String)>,
    /// Why it is not fully known. Taking over the rest would make some resource twice, or leave one behind.
    gaps: Vec<String>,
}

impl Estate {
    pub(crate) fn note(&mut self, name: &str, value: &str) {
        self.notes.push((name.to_owned(), value.to_owned()));
    }

    pub(crate) fn lacks(&mut self, field: &str) {
        self.gaps.push(format!("it has no {field}"));
    }

    pub(crate) fn include<T: Entity>(&mut self, role: &Role, record: &Record<T>) {
        self.note(&note_of::<T>(role.name()), &record.id);
    }

    /// Includes the resource whose ID is in `field`. Finding it also proves that the credentials are the right ones.
    pub(crate) async fn look_up<T: Entity>(
        &mut self,
        role: &Role,
        field: &str,
        id: Option<&String>,
        cloud: &Cloud,
    ) -> Result<(), CloudError> {
        let Some(id) = id else {
            self.lacks(field);
            return Ok(());
        };
        match cloud.get::<T>(id).await? {
            Some(record) => self.include(role, &record),
            None => {
                self.gaps.push(format!("the project has no {} {id}, which {field} names", T::COLLECTION.noun))
            }
        }
        Ok(())
    }

    /// Includes the floating IP with this address, unless it was someone else who allocated it.
    pub(crate) async fn look_up_address(
        &mut self,
        role: &Role,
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

    /// Notes all of it, or else nothing.
    pub(crate) fn take_over<K: Kind, A>(&self, plan: &mut Plan<K, A>) -> Result<(), Wait> {
        if let Some(gap) = self.gaps.first() {
            let message = format!(
                "Another controller has worked on it, and what that made cannot be told: {gap}. Let that controller \
                 finish, and move with `keelwright move`, which keeps status. If nothing exists for it in the cloud, \
                 remove its finalizer"
            );
            return Err(Wait { reason: reasons::MADE_ELSEWHERE, message });
        }
        self.notes.iter().for_each(|(name, value)| plan.set_note(name, value));
        Ok(())
    }
}
