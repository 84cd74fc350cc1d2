//! Seeded edits to a spec, which follow its schema.

use fastrand::Rng;
use keelwright_manifest::yaml;
use serde_json::{Map, Value, json};

use super::side::Sides;

/// Texts that suit a field, by the end of the field's name in lower case. The first match counts.
const TEXTS: &str = include_str!("texts.yaml");

pub(super) struct Editor {
    random: Rng,
    texts: Value,
    /// The share of texts and numbers that are picked to be wrong.
    mistakes: f32,
}

/// How many cases to try, for a test that usually tries `usual`.
pub(super) fn cases(usual: usize) -> usize {
    std::env::var("KEELWRIGHT_CASES").map_or(usual, |count| count.parse().unwrap())
}

fn leaves(schema: &Value) -> usize {
    match (schema["properties"].as_object(), schema.get("items")) {
        (Some(properties), _) => properties.values().map(leaves).sum::<usize>().max(1),
        (None, Some(items)) => leaves(items),
        (None, None) => 1,
    }
}

impl Editor {
    pub(super) fn new(mistakes: f32) -> Self {
        let seed = std::env::var("KEELWRIGHT_SEED").map_or(1, |seed| seed.parse().unwrap());
        Self { random: Rng::with_seed(seed), texts: yaml::parse(TEXTS).unwrap(), mistakes }
    }

    /// Sets one field at any depth, or sets it to null. Returns the edit as `path=value`.
    pub(super) fn edit(&mut self, spec: &mut Value, schema: &Value) -> String {
        format!("spec{}", self.edit_field("spec", spec, schema))
    }

    /// Makes `count` edits that both sides admit and that `is_wanted`, and returns them.
    pub(super) fn vary(
        &mut self,
        sides: &Sides,
        object: &mut Value,
        count: usize,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let (schema, mut edits) = (sides[1].schema_of(object), Vec::new());
        while edits.len() < count {
            let mut edited = object.clone();
            let edit = self.edit(&mut edited["spec"], &schema);
            if is_wanted(&edit) && sides.iter().all(|side| side.create(&edited, "dryRun=All").is_ok()) {
                *object = edited;
                edits.push(edit);
            }
        }
        edits
    }

    fn edit_field(&mut self, name: &str, value: &mut Value, schema: &Value) -> String {
        if !value.is_null() && self.random.u8(..20) == 0 && name != "spec" {
            *value = Value::Null;
            return "=null".into();
        }
        let before = value.clone();
        if let Some(properties) = schema["properties"].as_object().filter(|properties| !properties.is_empty())
        {
            // By their number of leaves alone, the environment variables of kubeadm would get most edits.
            let weighted = properties.iter().flat_map(|field| vec![field; leaves(field.1).isqrt()]);
            let (field, inner) = self.random.choice(Vec::from_iter(weighted)).unwrap();
            if !before.is_object() {
                *value = self.required_fields(schema).into();
            }
            return format!(".{field}{}", self.edit_field(field, &mut value[field], inner));
        }
        if let Some(inner) = schema.get("items") {
            let mut items = before.as_array().cloned().unwrap_or_default();
            let place = self.random.usize(..=items.len());
            items.resize(items.len().max(place + 1), Value::Null);
            let edit = self.edit_field(name, &mut items[place], inner);
            items.retain(|item| !item.is_null());
            *value = items.into();
            return format!("[{place}]{edit}");
        }
        *value = self.value(name, schema);
        format!("={value}")
    }

    fn required_fields(&mut self, schema: &Value) -> Map<String, Value> {
        let names = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        names.map(|name| (name.to_owned(), self.value(name, &schema["properties"][name]))).collect()
    }

    fn value(&mut self, name: &str, schema: &Value) -> Value {
        let is_mistake = self.random.f32() < self.mistakes;
        let choices = match schema["type"].as_str() {
            _ if schema["enum"].is_array() => schema["enum"].clone(),
            _ if schema["x-kubernetes-int-or-string"] == true && is_mistake => {
                json!([-1, "x", "150%", "1.5"])
            }
            _ if schema["x-kubernetes-int-or-string"] == true => json!([0, 1, 2, "1", "0%", "50%", "100%"]),
            Some("boolean") => json!([true, false]),
            Some("integer") if is_mistake => json!([-1, 0, 70000]),
            Some("integer") => json!([0, 1, 2, 3, 30, 90, 600]),
            Some("string") if schema["format"] == "date-time" => {
                json!(["2020-01-02T03:04:05Z", "2999-01-01T00:00:00Z"])
            }
            Some("string") => self.texts_for(if is_mistake { "(mistakes)" } else { name }),
            Some("array") => json!([[self.value(name, &schema["items"])]]),
            Some("object") if schema["additionalProperties"].is_object() => {
                let key = self.value("key", &json!({ "type": "string" }));
                json!([{ key.as_str().unwrap(): self.value("value", &schema["additionalProperties"]) }])
            }
            Some("object") => {
                let mut object = Value::from(self.required_fields(schema));
                if schema["minProperties"].is_number() {
                    self.edit(&mut object, schema);
                }
                return object;
            }
            _ => json!(["a", 7, true, { "a": "b" }, ["a"]]),
        };
        self.random.choice(choices.as_array().unwrap()).unwrap().clone()
    }

    fn texts_for(&self, name: &str) -> Value {
        let name = name.to_lowercase();
        let suits = |row: &&Value| row[0].as_str().unwrap().split('|').any(|end| name.ends_with(end));
        self.texts.as_array().unwrap().iter().find(suits).unwrap()[1].clone()
    }
}
