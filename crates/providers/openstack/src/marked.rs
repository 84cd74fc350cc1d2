//! Lists every resource with a mark of ours, in the projects that a management cluster's objects lead to.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use keelwright_api::openstack::{IdentityRef, OpenStackCluster, OpenStackFloatingIPPool, OpenStackServer};
use keelwright_client::Server;
use keelwright_engine::Error;
use keelwright_engine::preview::SimulatedEngine;
use keelwright_object::{ApiObject, Kind};

use crate::access::{Credentials, has_connected};
use crate::client::{Cloud, CloudError, Clouds, Entity};
use crate::compute;
use crate::entities::{FloatingIp, LoadBalancer, Network, Port, Router, SecurityGroup, Subnet, Trunk};
use crate::ownership::parse_mark;

#[derive(Debug, Default)]
pub struct MarkedResources {
    /// The identity in each mark, and the resource that bears it, in words.
    pub marked: Vec<(String, String)>,
    /// Why some project could not be read.
    pub failures: BTreeSet<String>,
}

/// Only reads. It uses no credentials but those that our controllers have used.
pub async fn list_marked_resources(server: Arc<dyn Server>) -> Result<MarkedResources, Error> {
    let mut scanner = Scanner {
        engine: SimulatedEngine::new(server, Timestamp::now()),
        clouds: Clouds::default(),
        scanned: BTreeSet::new(),
        found: MarkedResources::default(),
    };
    scanner.scan(|cluster: &OpenStackCluster| &cluster.spec.identity_ref).await?;
    scanner.scan(|server: &OpenStackServer| &server.spec.identity_ref).await?;
    scanner.scan(|pool: &OpenStackFloatingIPPool| &pool.spec.identity_ref).await?;
    Ok(scanner.found)
}

struct Scanner {
    engine: SimulatedEngine,
    clouds: Clouds,
    /// Projects, each with its region.
    scanned: BTreeSet<String>,
    found: MarkedResources,
}

impl Scanner {
    async fn scan<K: Kind>(&mut self, credentials: fn(&K) -> &IdentityRef) -> Result<(), Error> {
        for object in self.engine.all::<K>().await?.iter().filter(|object| has_connected(*object)) {
            let clouds = &self.clouds;
            let found = self.engine.read(|view| async move {
                Credentials::observe(object, credentials(object), clouds, &view).await
            });
            let outcome = match found.await {
                Ok(Ok(found)) => match found.check(object, &found.cloud.scope().await) {
                    Ok(_) => self.read(&found.cloud).await.map_err(|error| error.to_string()),
                    Err(wait) => Err(wait.message),
                },
                Ok(Err(wait)) => Err(wait.message),
                Err(error) => Err(error.to_string()),
            };
            let place = |cause| {
                format!("Secret or identity {} in {}: {cause}", credentials(object).name, object.namespace())
            };
            self.found.failures.extend(outcome.err().map(place));
        }
        Ok(())
    }

    async fn read(&mut self, cloud: &Cloud) -> Result<(), CloudError> {
        let scope = cloud.scope().await?;
        let place = format!("project {} of region {}", scope.project, scope.region);
        if !self.scanned.insert(place.clone()) {
            return Ok(());
        }
        let lists = [
            marked::<compute::Server>(cloud).await?,
            marked::<compute::Volume>(cloud).await?,
            marked::<LoadBalancer>(cloud).await?,
            marked::<FloatingIp>(cloud).await?,
            marked::<Trunk>(cloud).await?,
            marked::<Port>(cloud).await?,
            marked::<Router>(cloud).await?,
            marked::<Subnet>(cloud).await?,
            marked::<Network>(cloud).await?,
            marked::<SecurityGroup>(cloud).await?,
        ];
        self.found.marked.extend(
            lists.into_iter().flatten().map(|(identity, what)| (identity, format!("{what} in {place}"))),
        );
        Ok(())
    }
}

async fn marked<T: Entity>(cloud: &Cloud) -> Result<Vec<(String, String)>, CloudError> {
    if !cloud.offers(T::COLLECTION.service).await? {
        return Ok(Vec::new());
    }
    let records = match cloud.list_in_project::<T>(&[]).await {
        // Trunks are an extension.
        Err(error) if error.status() == Some(404) => Vec::new(),
        records => records?,
    };
    Ok(records
        .iter()
        .filter_map(|record| Some((parse_mark(record)?.0.to_owned(), record.to_string())))
        .collect())
}
