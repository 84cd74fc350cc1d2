//! The administrator's kubeconfig. Users point `KUBECONFIG` at it, so their tools write to it too.

use keelwright_manifest::yaml;
use serde_json::{Value, json};

/// The `stored` text with the address and credentials of `fresh`, and all else kept. `None` if it is no kubeconfig.
pub(crate) fn renewed(stored: &str, fresh: &Value) -> Option<Value> {
    let mut config = match yaml::parse(stored).ok()? {
        Value::Null => return Some(fresh.clone()),
        config => Some(config).filter(|config| config["kind"] == "Config")?,
    };
    // The context holds the user's choice of namespace.
    for (list, is_replaced) in [("clusters", true), ("users", true), ("contexts", false)] {
        if config[list].is_null() {
            config[list] = json!([]);
        }
        let (entries, ours) = (config[list].as_array_mut()?, &fresh[list][0]);
        match entries.iter_mut().find(|entry| entry["name"] == ours["name"]) {
            Some(entry) if is_replaced => *entry = ours.clone(),
            Some(_) => {}
            None => entries.push(ours.clone()),
        }
    }
    if config["current-context"].as_str().is_none_or(str::is_empty) {
        config["current-context"] = fresh["current-context"].clone();
    }
    Some(config)
}
