//! The OpenStackMachineTemplate controller: what an autoscaler needs to know to scale up from zero.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use keelwright_api::cluster::Cluster;
use keelwright_api::condition_types::READY;
use keelwright_api::labels;
use keelwright_api::meta::Conditions;
use keelwright_api::openstack::{IdentityRef, OpenStackMachineTemplate, RootVolume};
use keelwright_contract::owners;
use keelwright_engine::state::Declared;
use keelwright_engine::{Context, Error, View, Wait};
use keelwright_object::{ApiObject, Object};

use crate::client::{Cloud, CloudError};
use crate::compute::{Flavor, Image, find_image, referenced_image};
use crate::controller::CloudController;
use crate::lookup::Found;
use crate::machine::credentials_of;
use crate::plan::CloudPlan;

pub(crate) struct TemplateController;

impl CloudController for TemplateController {
    type Object = OpenStackMachineTemplate;
    /// The referenced image.
    type Cached = Option<String>;
    type Observed = (Found<Flavor>, Found<Image>);

    const FINALIZER: Option<&'static str> = None;
    const NEEDS_CLUSTER: bool = false;
    const STATE: &'static [&'static dyn Declared] = &[];

    /// Those of a ClusterClass are patched before use, and name no cloud.
    fn concerns(template: &Object) -> bool {
        template.label(labels::CLUSTER_NAME).is_some() || owners::name_of::<Cluster>(template).is_some()
    }

    async fn credentials(
        template: &Self::Object,
        context: &Context,
        view: &View,
    ) -> Result<Result<IdentityRef, Wait>, Error> {
        credentials_of(template.spec.template.spec.identity_ref.as_ref(), context, view).await
    }

    async fn observe(template: &Self::Object, _: &Context, view: &View) -> Result<Self::Cached, Error> {
        referenced_image(&template.spec.template.spec.options.image, template.namespace(), view).await
    }

    async fn read(
        template: &Self::Object,
        image: &Self::Cached,
        cloud: &Cloud,
    ) -> Result<Self::Observed, CloudError> {
        let spec = &template.spec.template.spec;
        let flavor = cloud.find("flavor", &spec.flavor, &[]).await?;
        Ok((flavor, find_image(&spec.options.image, image.as_deref(), cloud).await?))
    }

    fn plan(
        template: &Self::Object,
        (flavor, image): &Self::Observed,
        _: &Context,
        plan: &mut CloudPlan<Self::Object>,
    ) {
        for problem in [flavor.as_ref().err(), image.as_ref().err()].into_iter().flatten() {
            plan.blocked(problem.reason, &problem.message);
        }
        let ready = plan.condition(READY, flavor.is_ok() && image.is_ok());
        let status = plan.object.status.get_or_insert_default();
        status.conditions.set(ready);
        if let Ok(flavor) = flavor {
            status.capacity = capacity(flavor, template.spec.template.spec.options.root_volume.as_ref());
        }
        if let Ok(image) = image {
            status.node_info.operating_system.clone_from(&image.os_type);
        }
    }

    fn conditions(template: &mut Self::Object) -> &mut Conditions {
        &mut template.status.get_or_insert_default().conditions
    }
}

fn capacity(flavor: &Flavor, root: Option<&RootVolume>) -> BTreeMap<String, Quantity> {
    let amounts = [
        ("cpu", flavor.vcpus, ""),
        ("memory", flavor.ram, "Mi"),
        ("ephemeral-storage", flavor.ephemeral, "Gi"),
        ("storage", root.map_or(flavor.disk, |root| root.size_gib.into()), "Gi"),
    ];
    let present = amounts.into_iter().filter(|(_, amount, _)| *amount > 0);
    present.map(|(name, amount, unit)| (name.to_owned(), Quantity(format!("{amount}{unit}")))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_root_volume_takes_the_place_of_the_flavors_disk() {
        let flavor = Flavor { vcpus: 2, ram: 2048, disk: 20, ephemeral: 0 };
        let root = RootVolume { size_gib: 50, ..RootVolume::default() };
        assert_eq!(
            json!(capacity(&flavor, None)),
            json!({ "cpu": "2", "memory": "2048Mi", "storage": "20Gi" })
        );
        assert_eq!(capacity(&flavor, Some(&root))["storage"].0, "50Gi");
    }
}
