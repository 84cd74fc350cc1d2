//! Installing and upgrading, which are the same steps.

use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelwright_admission::is_own_crd;
use keelwright_admission::registration::NAME;
use keelwright_contract::{LeftOut, inventory};
use keelwright_object::{ApiObject, Object};
use semver::Version;

use crate::error::some_of;
use crate::manifests::{DOCKER_VOLUME, NAME_LABEL, VERSION, VERSION_LABEL, is_webhook_configuration};
use crate::target::{is_among, last_install};
use crate::{Error, Installation, Takeover, Target};

/// One object as it should be, and as it is.
pub(crate) struct Comparison {
    pub(crate) wanted: Object,
    pub(crate) live: Option<Object>,
}

impl Target {
    /// Fails, as [`Self::install`] would before its first write, if the cluster must be left alone.
    pub async fn check(
        &self,
        installation: &Installation,
        takeover: &Takeover,
        allow_downgrade: bool,
    ) -> Result<(), Error> {
        check_may_install(&self.compare(installation.manifests()).await?, takeover, allow_downgrade)
    }

    /// Returns once the installation answers. It is safe to interrupt and to repeat.
    pub async fn install(
        &self,
        installation: &Installation,
        takeover: &Takeover,
        allow_downgrade: bool,
    ) -> Result<(), Error> {
        let comparisons = self.compare(installation.manifests()).await?;
        check_may_install(&comparisons, takeover, allow_downgrade)?;
        self.begin_takeover(takeover, None).await?;
        // New webhooks come at once, so that nothing is stored unchecked. Changed ones wait for the pods that
        // know them.
        let (late, early): (Vec<_>, Vec<_>) = comparisons
            .iter()
            .partition(|comparison| comparison.live.as_ref().is_some_and(is_webhook_configuration));
        for comparison in early {
            self.apply_and_report(comparison).await?;
        }
        self.finish_takeover(takeover).await?;
        self.wait(|| self.pending_pods()).await?;
        for comparison in late {
            self.apply_and_report(comparison).await?;
        }
        let wanted: Vec<_> = comparisons.into_iter().map(|comparison| comparison.wanted).collect();
        self.wait(|| self.pending_crds(&wanted)).await?;
        self.wait(|| self.pending_webhooks()).await?;
        self.wait(|| self.pending_leaders(installation)).await?;
        self.prune(&wanted, &installation.left_out).await
    }

    pub(crate) async fn compare(&self, manifests: Vec<Object>) -> Result<Vec<Comparison>, Error> {
        let comparisons = manifests.into_iter();
        try_join_all(
            comparisons
                .map(|wanted| async move { Ok(Comparison { live: self.find(&wanted).await?, wanted }) }),
        )
        .await
    }

    async fn apply_and_report(&self, Comparison { wanted, live }: &Comparison) -> Result<(), Error> {
        let stored = self.apply(wanted).await?;
        match live {
            None => self.report(wanted, "created"),
            // The pods change some of these objects too, so the resource version cannot tell.
            Some(live) if last_install(live) != last_install(&stored) => {
                self.report(wanted, "configured");
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Removes what an earlier release installed and this one lacks.
    async fn prune(&self, wanted: &[Object], left_out: &LeftOut) -> Result<(), Error> {
        for object in self.labelled().await? {
            if is_among(&object, wanted) || last_install(&object).is_none() {
                continue;
            }
            if object.resource.is::<CustomResourceDefinition>() && !self.instances(&object).await?.is_empty()
            {
                self.report(&object, "is no longer used, but kept because it has objects");
                if left_out.has(object.name()) {
                    self.disown(&object).await?;
                }
            } else {
                self.delete(&object).await?;
            }
        }
        Ok(())
    }
}

impl Comparison {
    fn loses_the_docker_socket(&self) -> bool {
        let has_it = |object: &Object| {
            let volumes = object.body["spec"]["template"]["spec"]["volumes"].as_array();
            volumes.is_some_and(|volumes| volumes.iter().any(|volume| volume["name"] == DOCKER_VOLUME))
        };
        self.live.as_ref().is_some_and(has_it) && !has_it(&self.wanted)
    }

    fn has_foreign_crd(&self) -> bool {
        self.live.as_ref().is_some_and(|live| {
            let is_own = || matches!((live.parse(), self.wanted.parse()), (Ok(live), Ok(own)) if is_own_crd(&live, &own));
            // clusterctl installs this one wherever it is run.
            let is_shared = live.body["spec"]["group"] == inventory::GROUP;
            live.resource.is::<CustomResourceDefinition>() && live.label(NAME_LABEL) != Some(NAME) && !is_shared && !is_own()
        })
    }
}

/// Refuses a cluster that someone else serves.
pub(crate) fn check_is_ours(comparisons: &[Comparison], takeover: &Takeover) -> Result<(), Error> {
    let foreign = comparisons
        .iter()
        .filter(|comparison| comparison.has_foreign_crd() && !takeover.covers(&comparison.wanted));
    let foreign: Vec<_> = foreign.map(|comparison| comparison.wanted.name().to_owned()).collect();
    if !foreign.is_empty() {
        return Err(Error::AnotherInstallation(some_of(&foreign)));
    }
    check_not_served_from_outside(comparisons)
}

pub(crate) fn check_not_served_from_outside(comparisons: &[Comparison]) -> Result<(), Error> {
    let mut live = comparisons.iter().filter_map(|comparison| comparison.live.as_ref());
    match live.find_map(|object| object.field::<String>("/webhooks/0/clientConfig/url")) {
        Some(url) => {
            Err(Error::ServedFromOutside(url.rsplit_once('/').map_or(&*url, |(origin, _)| origin).into()))
        }
        None => Ok(()),
    }
}

fn check_may_install(
    comparisons: &[Comparison],
    takeover: &Takeover,
    allow_downgrade: bool,
) -> Result<(), Error> {
    check_is_ours(comparisons, takeover)?;
    if comparisons.iter().any(Comparison::loses_the_docker_socket) {
        return Err(Error::NeedsDockerSocket);
    }
    let live = comparisons.iter().filter_map(|comparison| comparison.live.as_ref());
    let ours = live.filter(|object| object.label(NAME_LABEL) == Some(NAME));
    let newest = ours.filter_map(|object| Version::parse(object.label(VERSION_LABEL)?).ok()).max();
    match newest.filter(|newest| Version::parse(VERSION).is_ok_and(|own| *newest > own)) {
        Some(newer) if !allow_downgrade => Err(Error::Downgrade(newer)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifests::tests::SAMPLE;

    /// The verdict on a cluster that has only the first object of `kind`, changed by `edit`.
    fn verdict(kind: &str, allow_downgrade: bool, edit: impl FnOnce(&mut Object)) -> String {
        let wanted = SAMPLE.iter().find(|object| object.resource.kind == kind).unwrap().clone();
        let mut live = wanted.clone();
        edit(&mut live);
        check_may_install(&[Comparison { wanted, live: Some(live) }], &Takeover::default(), allow_downgrade)
            .map_or_else(|error| error.to_string(), |()| "ok".into())
    }

    #[test]
    fn a_crd_is_ours_by_its_label_or_by_being_what_we_define() {
        let crd = |labelled: bool, same: bool| {
            verdict("CustomResourceDefinition", false, |live| {
                live.metadata.labels.take_if(|_| !labelled);
                live.body["spec"]["versions"][0]["served"] = same.into();
            })
        };
        assert_eq!([crd(true, false), crd(false, true)], ["ok", "ok"]);
        assert!(crd(false, false).contains("owns the CRDs clusters.cluster.x-k8s.io."));
    }

    #[test]
    fn a_forgotten_flag_does_not_cut_a_self_hosted_cluster_off_from_docker() {
        let wanted = SAMPLE.iter().find(|object| object.resource.kind == "Deployment").unwrap();
        let [with, without] = [json!([{ "name": DOCKER_VOLUME }]), json!([])].map(|volumes| {
            let mut deployment = wanted.clone();
            deployment.body["spec"]["template"]["spec"]["volumes"] = volumes;
            deployment
        });
        let verdict = |live: &Object, wanted: &Object| {
            check_may_install(
                &[Comparison { wanted: wanted.clone(), live: Some(live.clone()) }],
                &Takeover::default(),
                false,
            )
        };
        assert!(matches!(verdict(&with, &without), Err(Error::NeedsDockerSocket)));
        assert!(verdict(&with, &with).is_ok() && verdict(&without, &with).is_ok());
    }

    #[test]
    fn a_cluster_served_from_outside_is_left_alone() {
        let refusal = verdict("MutatingWebhookConfiguration", true, |live| {
            live.body["webhooks"][0]["clientConfig"] = json!({ "url": "https://127.0.0.1:1/mutate" });
        });
        assert!(refusal.contains("by the Keelwright at https://127.0.0.1:1."), "{refusal}");
    }

    #[test]
    fn only_a_downgrade_needs_consent() {
        let from = |version: &str, allowed| {
            verdict("Deployment", allowed, |live| live.set_label(VERSION_LABEL, version))
        };
        assert_eq!([from("0.0.9", false), from(VERSION, false), from("10.0.0", true)], ["ok"; 3]);
        assert!(from("10.0.0", false).starts_with("Keelwright 10.0.0 is installed"));
    }
}
