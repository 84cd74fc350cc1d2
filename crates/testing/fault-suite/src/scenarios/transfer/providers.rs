//! A move beside a provider that runs as its own program.

use std::time::Duration;

use anyhow::{Result, ensure};
use keelwright_api::cluster::Cluster;
use keelwright_api::openstack::OpenStackCluster;
use keelwright_client::Part;
use keelwright_object::{ApiObject, Key, Resource};
use keelwright_transfer::{Move, Subject};
use serde_json::json;
use tokio::time::sleep;

use super::support::{session, settle, simulate, start};
use crate::Lab;
use crate::lab::NAMESPACE;
use crate::scenarios::CLUSTER;

/// None of the controllers that `start` runs knows this kind.
const THEIRS: &str = "
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackCluster
metadata: {name: theirs, labels: {cluster.x-k8s.io/cluster-name: lab}}
spec: {identityRef: {name: none, cloudName: none}}";

fn report_paused(lab: &Lab, status: &str) -> Result<()> {
    let time = "2020-01-01T00:00:00Z";
    let paused = json!({ "type": "Paused", "status": status, "reason": "A", "message": "", "lastTransitionTime": time });
    let (kind, key) = (Resource::of::<OpenStackCluster>(), Key::new(NAMESPACE, "theirs"));
    lab.server.patch_now(&kind, &key, Part::Status, &json!({ "status": { "conditions": [paused] } }))?;
    Ok(())
}

/// Like Metal3's, it watches only its own object. At the first change, its cache of Clusters is still behind.
async fn provider(lab: &Lab) -> Result<()> {
    let version = || lab.get::<OpenStackCluster>("theirs").map(|object| object.metadata.resource_version);
    for _ in 0..2 {
        let seen = version()?;
        while version()? == seen {
            sleep(Duration::from_millis(100)).await;
        }
    }
    ensure!(lab.get::<Cluster>("lab")?.spec.paused == Some(true));
    ensure!(lab.get::<OpenStackCluster>("theirs")?.annotation("cluster.x-k8s.io/paused").is_none());
    report_paused(lab, "True")
}

#[test]
fn a_provider_that_does_not_watch_clusters_is_made_to_notice_the_pause() -> Result<()> {
    simulate(async |source| {
        let target = source.fresh("target")?;
        let _controllers = (start(&source), start(&target));
        source.create(CLUSTER).and(source.create(THEIRS)).and(report_paused(&source, "False"))?;
        settle(&[&source]).await?;

        let subject = Subject { namespace: NAMESPACE.into(), cluster: None };
        let moving = Move { source: &source.server, subject, session: &session()? };
        tokio::try_join!(async { Ok(moving.run(&target.server).await?) }, provider(&source))?;
        let annotations = target.get::<OpenStackCluster>("theirs")?.metadata.annotations.unwrap_or_default();
        ensure!(annotations.is_empty(), "{annotations:?}");
        Ok(())
    })
}
