//! Finding what a spec refers to, by `id` or by `filter`.

use keelwright_engine::Wait;
use serde::Serialize;
use serde_json::Value;

use crate::client::{Cloud, CloudError, Entity, Query, Record, Service};
use crate::reasons;

/// A resource, or what the user must do about the reference to it.
pub(crate) type Found<T> = Result<Record<T>, Wait>;

impl Cloud {
    /// The one resource that `reference` means. `field` is its path in the spec, for the message.
    pub(crate) async fn find<T: Entity>(
        &self,
        field: &str,
        reference: &(impl Serialize + Sync),
        within: Query<'_>,
    ) -> Result<Found<T>, CloudError> {
        Ok(only(field, self.find_all(reference, within).await?))
    }

    /// All that match a reference's `id` or `filter`. `within` narrows a filter further.
    pub(crate) async fn find_all<T: Entity>(
        &self,
        reference: &(impl Serialize + Sync),
        within: Query<'_>,
    ) -> Result<Vec<Record<T>>, CloudError> {
        let reference = serde_json::to_value(reference).unwrap_or_default();
        if let Some(id) = reference["id"].as_str().filter(|id| !id.is_empty()) {
            return Ok(self.get(id).await?.into_iter().collect());
        }
        let filters = filters(&reference["filter"], T::COLLECTION.service);
        let query: Vec<_> = filters.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let mut records = self.list(&[&query, within].concat()).await?;
        // Nova filters neither flavors nor server groups by name, and other databases ignore case.
        if let Some(name) = reference["filter"]["name"].as_str().filter(|name| !name.is_empty()) {
            records.retain(|record| record.name == name);
        }
        Ok(records)
    }
}

pub(crate) fn only<T: Entity>(field: &str, mut records: Vec<Record<T>>) -> Found<T> {
    let noun = T::COLLECTION.noun;
    let count = records.len();
    match records.pop() {
        Some(record) if count == 1 => Ok(record),
        Some(_) => Err(Wait {
            reason: reasons::AMBIGUOUS_REFERENCE,
            message: format!("{field} matches {count} {noun}s; name one by its ID"),
        }),
        None => Err(Wait {
            reason: reasons::REFERENCE_NOT_FOUND,
            message: format!(
                "{field} matches no {noun} that the project can see; create it, or correct the field"
            ),
        }),
    }
}

fn filters(filter: &Value, service: Service) -> Vec<(&'static str, String)> {
    const NAMES: [(&str, &str); 12] = [
        ("name", "name"),
        ("description", "description"),
        ("projectID", "project_id"),
        ("ipVersion", "ip_version"),
        ("gatewayIP", "gateway_ip"),
        ("cidr", "cidr"),
        ("ipv6AddressMode", "ipv6_address_mode"),
        ("ipv6RAMode", "ipv6_ra_mode"),
        ("tags", "tags"),
        ("tagsAny", "tags-any"),
        ("notTags", "not-tags"),
        ("notTagsAny", "not-tags-any"),
    ];
    if service == Service::Compute {
        return Vec::new();
    }
    let mut filters = Vec::new();
    for (field, name) in NAMES {
        let texts = filter[field].as_array().into_iter().flatten().filter_map(Value::as_str);
        match &filter[field] {
            Value::Array(_) if service == Service::Image => {
                filters.extend(texts.map(|tag| ("tag", tag.to_owned())))
            }
            Value::Array(_) => filters.push((name, texts.collect::<Vec<_>>().join(","))),
            Value::String(text) => filters.push((name, text.clone())),
            Value::Number(number) if number.as_i64() != Some(0) => filters.push((name, number.to_string())),
            _ => {}
        }
    }
    filters.retain(|(_, value)| !value.is_empty());
    filters
}
