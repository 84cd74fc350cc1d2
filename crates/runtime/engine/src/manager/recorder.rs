//! The controller that maintains a workload cluster's record, and the annotation that mirrors it on the Cluster.

use std::convert::Infallible;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use keelwright_api::cluster::Cluster;
use keelwright_object::{ApiObject, Key, Resource};

use super::record::{self, Record, Verdict};
use super::{Claim, FORMAT, State, TAKE_OVER};
use crate::{Context, Controller, Effects, Error, Plan, View, Write};

/// It is apart from the Cluster's own controller, so that a workload cluster that refuses the record holds up
/// nothing else.
pub struct Recorder;

/// What a workload cluster that answers has stored.
pub struct Observed {
    pub(super) stored: Option<ConfigMap>,
    /// Read only if the record is to be written.
    pub(super) management_cluster: String,
}

impl Controller for Recorder {
    type Object = Cluster;
    type Observed = Option<Observed>;
    type Action = Infallible;

    const HAS_STATUS: bool = false;
    const RECORDS_MANAGER: bool = true;

    async fn observe(&self, cluster: &Cluster, _: &Context, view: &View) -> Result<Option<Observed>, Error> {
        if cluster.annotation(TAKE_OVER) == Some("true") || super::Superseded::of(cluster).is_some() {
            return Ok(None);
        }
        let Ok(workload) = view.workload(cluster.namespace(), cluster.name()).await? else { return Ok(None) };
        // The watch wakes this reconcile when it works again.
        let Ok(mut stored) = record::watched(&workload, cluster) else { return Ok(None) };
        if stored.is_none() {
            // The watch may not show our own write yet.
            stored = workload.fetch(record::NAMESPACE, &record::key(cluster).name).await?;
        }
        let mut management_cluster = String::new();
        if let Verdict::Write { .. } =
            record::judge(cluster, stored.as_ref().and_then(Record::parse).as_ref())
        {
            let system =
                view.store.fetch(&Resource::of::<Namespace>(), &Key::new("", record::NAMESPACE)).await;
            // The UID is only for messages, so controllers that may not read namespaces do without.
            management_cluster = system.ok().flatten().map_or("unknown".into(), |entry| entry.uid.clone());
        }
        Ok(Some(Observed { stored, management_cluster }))
    }

    fn plan(cluster: &Cluster, observed: &Option<Observed>, context: &Context) -> Plan<Cluster> {
        let mut plan = Plan::new(cluster, context);
        // Only the Cluster's own controller writes the persisted state.
        plan.defer_finalizer_and_state();
        let state = Claim::own(cluster).map(|claim| claim.state);
        if cluster.annotation(TAKE_OVER) == Some("true") {
            if let Some(State::Elsewhere { was_paused, .. }) = state {
                plan.object.spec.paused = was_paused;
            }
            plan.object.remove_annotation(TAKE_OVER);
            let term = Claim::stored(cluster).map_or(0, |claim| claim.term);
            Claim::store(&mut plan.object, term, State::TakingOver);
        } else if let Some(State::Elsewhere { .. }) = state {
            plan.object.spec.paused = Some(true);
        } else if let Some(observed) = observed {
            follow_the_record(&mut plan, observed, context);
        }
        plan
    }

    async fn act(&self, action: Infallible, _: &Effects) -> Result<(), Error> {
        match action {}
    }
}

fn follow_the_record(plan: &mut Plan<Cluster>, observed: &Observed, context: &Context) {
    let found = observed.stored.as_ref().and_then(Record::parse);
    match record::judge(&plan.object, found.as_ref()) {
        Verdict::Ours { term } => Claim::store(&mut plan.object, term, State::Here),
        Verdict::Write { term } => {
            let record = Record {
                format: FORMAT,
                uid: plan.object.uid().to_owned(),
                created: record::created(&plan.object),
                term,
                management_cluster: observed.management_cluster.clone(),
                since: format!("{:.0}", context.now),
            };
            let data = Some(record.data());
            plan.in_workload(match &observed.stored {
                Some(stored) => Write::update(stored, |stored| stored.data = data),
                None => {
                    let Key { namespace, name } = record::key(&plan.object);
                    let mut new = ConfigMap { data, ..ConfigMap::default() };
                    new.metadata.namespace = Some(namespace);
                    new.metadata.name = Some(name);
                    Some(Write::create(&new))
                }
            });
        }
        Verdict::Theirs => {
            let Some(Record { term, management_cluster, since, .. }) = found else { return };
            // `spec.paused` is the only way to stop other providers' controllers.
            let was_paused = plan.object.spec.paused.replace(true);
            Claim::store(&mut plan.object, term, State::Elsewhere { management_cluster, since, was_paused });
        }
    }
}
