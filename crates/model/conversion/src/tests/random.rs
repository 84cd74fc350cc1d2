//! Random objects that have the types of a schema.

use serde_json::{Map, Value, json};

use crate::form::DURATION_PATTERN;

pub(super) struct Dice {
    state: u64,
    /// Gives every field a value that is not blank, every number its own, and every list one item.
    is_full: bool,
}

impl Dice {
    /// Even required fields may be missing, as they are in what server-side apply converts.
    pub(super) fn sparse(seed: u64) -> Self {
        Self { state: seed, is_full: false }
    }

    pub(super) fn full() -> Self {
        Self { state: 0, is_full: true }
    }

    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        if self.is_full { 0 } else { (self.state >> 33) as usize % limit }
    }

    fn one_of(&mut self, choices: Value) -> Value {
        choices[self.below(choices.as_array().unwrap().len())].clone()
    }

    pub(super) fn roll(&mut self, schema: &Value) -> Value {
        let count = [1, 0, 2][self.below(3)];
        match schema["type"].as_str().unwrap_or_default() {
            _ if schema["enum"].is_array() => self.one_of(schema["enum"].clone()),
            _ if schema["pattern"] == DURATION_PATTERN => {
                self.one_of(json!(["5m0s", "300s", "0", "1h", "1.5s"]))
            }
            "object" if schema["properties"].is_object() => self.fields(schema),
            "object" if schema["additionalProperties"].is_object() => {
                let entry = |name: &&str| (name.to_string(), self.roll(&schema["additionalProperties"]));
                ["z", "a"][..count].iter().map(entry).collect::<Map<_, _>>().into()
            }
            "object" => json!({}),
            "array" => (0..count).map(|_| self.roll(&schema["items"])).collect(),
            "string" => self.one_of(json!(["a.test/v1", "", "ns", "a", "Ready", "True", "False", "\"é\"\n"])),
            "integer" if self.is_full => (self.state >> 50).into(),
            "integer" => self.one_of(json!([7, 0, 90, 4000])),
            "boolean" => self.one_of(json!([true, false])),
            _ => self.one_of(json!([1, "25%"])),
        }
    }

    fn fields(&mut self, schema: &Value) -> Value {
        let mut object = Map::new();
        for (name, field) in schema["properties"].as_object().unwrap() {
            if self.below(3) < 2 {
                object.insert(name.clone(), self.roll(field));
            }
        }
        // Conversion refuses any other range of a pool.
        if schema["properties"]["subnet"]["type"] == "string" && schema["properties"]["start"].is_object() {
            object.insert("subnet".into(), self.one_of(json!(["10.0.0.0/24", "fd00::/64"])));
        }
        object.into()
    }
}
