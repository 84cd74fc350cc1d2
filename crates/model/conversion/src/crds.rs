//! The CustomResourceDefinitions with every version that is served.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceConversion, CustomResourceDefinition, CustomResourceDefinitionVersion,
    CustomResourceSubresourceStatus, CustomResourceValidation, WebhookClientConfig, WebhookConversion,
};
use keelwright_api::labels;
use serde_json::json;

use crate::kinds::History;
use crate::schema;

/// On each CRD whose versions our webhook converts.
pub const CONVERTED_LABEL: &str = "keelwright.io/converted";

/// Every CRD, with its stored version first. Those with older versions have them converted by `webhook`.
pub fn crds(webhook: WebhookClientConfig) -> impl Iterator<Item = CustomResourceDefinition> {
    keelwright_api::each_crd().map(move |mut crd| {
        for history in History::all_of(&crd) {
            let version = crd.spec.versions.first().map(|stored| history.definition(stored));
            crd.spec.versions.extend(version);
            crd.spec.conversion = Some(CustomResourceConversion {
                strategy: "Webhook".into(),
                webhook: Some(WebhookConversion {
                    client_config: Some(webhook.clone()),
                    conversion_review_versions: vec!["v1".into()],
                }),
            });
            let labels = crd.metadata.labels.get_or_insert_default();
            labels.insert(CONVERTED_LABEL.into(), "true".into());
            if history.version == "v1beta1" {
                labels.insert(labels::CONTRACT_V1BETA1.into(), "v1beta1".into());
            }
        }
        crd
    })
}

impl History {
    fn definition(&self, stored: &CustomResourceDefinitionVersion) -> CustomResourceDefinitionVersion {
        let mut schema = self.older_schema(schema::of(stored));
        schema["description"] = format!(
            "An older spelling of this kind. Its fields are described in {}/{}.",
            self.group, stored.name
        )
        .into();
        // A column stays if the field that its path starts with does.
        let mut columns = stored.additional_printer_columns.clone().unwrap_or_default();
        columns.retain(|column| {
            let path = column.json_path.split('[').next().unwrap_or_default().trim_start_matches('.');
            path.starts_with("metadata.") || schema::find(&mut schema, path).is_some()
        });
        let mut subresources = stored.subresources.clone().unwrap_or_default();
        // The binding has no status, but that version had the subresource.
        let has_status =
            schema["properties"].get("status").is_some() || self.kind == "ClusterResourceSetBinding";
        subresources.status = has_status.then(|| CustomResourceSubresourceStatus(json!({})));
        CustomResourceDefinitionVersion {
            name: self.version.into(),
            served: true,
            storage: false,
            deprecated: Some(true),
            schema: Some(CustomResourceValidation {
                open_api_v3_schema: serde_json::from_value(schema).ok(),
            }),
            additional_printer_columns: Some(columns),
            subresources: Some(subresources),
            ..CustomResourceDefinitionVersion::default()
        }
    }
}
