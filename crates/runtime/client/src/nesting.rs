//! Objects that are nested more deeply than our parser goes. An API server stores 10,000 levels, and one such object
//! would fail every list that has it.
//!
//! The depths of such an object are folded into strings as it is read, and unfolded as it is sent. So it is backed up,
//! moved and deleted whole, and no code has to recurse further than it safely can.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Error, Value, json};

/// The only key of a map that stands for the JSON in its value.
const FOLDED: &str = "keelwright.io/folded-json";
/// Below every field that a controller looks at.
const FOLDING_DEPTH: usize = 48;
/// Less, because a value may be copied to a higher place. Labels and other maps of strings are higher still.
const UNFOLDING_DEPTH: usize = 24;

/// Parses a message whose objects are `envelope` levels down, as the items of a list are 2.
pub fn parse(message: &[u8], envelope: usize) -> Result<Value, Error> {
    serde_json::from_slice(message).or_else(|_| parse_objects(serde_json::from_slice(message)?, envelope))
}

fn parse_objects(raw: &RawValue, envelope: usize) -> Result<Value, Error> {
    match envelope.checked_sub(1) {
        Some(rest) => parse_members(raw, &|member| parse_objects(member, rest)),
        None => serde_json::from_str(raw.get()).or_else(|_| fold(raw, FOLDING_DEPTH)),
    }
}

fn fold(raw: &RawValue, levels: usize) -> Result<Value, Error> {
    match levels.checked_sub(1) {
        Some(rest) => parse_members(raw, &|member| fold(member, rest)),
        None => Ok(json!({ FOLDED: raw.get() })),
    }
}

fn parse_members(raw: &RawValue, parse: &dyn Fn(&RawValue) -> Result<Value, Error>) -> Result<Value, Error> {
    let text = raw.get();
    if text.starts_with('{') {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(text)?;
        members.into_iter().map(|(name, member)| parse(member).map(|member| (name, member))).collect()
    } else if text.starts_with('[') {
        serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter().map(parse).collect()
    } else {
        serde_json::from_str(text)
    }
}

/// The JSON to send.
pub fn print(message: &Value) -> String {
    serde_json::to_string(&Unfolded { value: message, depth: 0 }).unwrap_or_else(|_| message.to_string())
}

struct Unfolded<'a> {
    value: &'a Value,
    depth: usize,
}

impl Serialize for Unfolded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let below = |value| Unfolded { value, depth: self.depth + 1 };
        match self.value {
            Value::Object(members) => {
                if self.depth >= UNFOLDING_DEPTH
                    && members.len() == 1
                    && let Some(Value::String(text)) = members.get(FOLDED)
                    && let Ok(raw) = serde_json::from_str::<&RawValue>(text)
                {
                    return raw.serialize(serializer);
                }
                serializer.collect_map(members.iter().map(|(name, member)| (name, below(member))))
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(below)),
            scalar => scalar.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(name: &str, pairs_of_levels: usize) -> String {
        let spec = format!("{}1{}", r#"{"a":[0,"#.repeat(pairs_of_levels), "]}".repeat(pairs_of_levels));
        format!(r#"{{"metadata":{{"name":"{name}"}},"spec":{spec}}}"#)
    }

    #[test]
    fn a_list_with_a_very_deep_object_is_read_and_each_item_is_sent_back_as_it_was() {
        let items = [object("deep", 5_000), object("just within", 63), object("plain", 1)];
        let list = parse(format!(r#"{{"items":[{}]}}"#, items.join(",")).as_bytes(), 2).unwrap();
        for (index, item) in items.iter().enumerate() {
            assert_eq!(print(&list["items"][index]), *item);
            assert_eq!(list["items"][index].to_string().contains(FOLDED), index == 0);
        }
        assert_eq!(list["items"][0]["metadata"]["name"], "deep");
    }

    #[test]
    fn a_label_that_looks_folded_stays_text_and_broken_json_stays_an_error() {
        let labelled = json!({ "metadata": { "labels": { FOLDED: "1" } } });
        assert_eq!(print(&labelled), labelled.to_string());
        assert!(parse(br#"{"items":[{]}"#, 2).is_err());
    }
}
