//! Which values may be secrets. A preview ends up in build logs and pull requests, so doubt means yes.

use serde_json::Value;

use crate::{ClusterPreview, FieldChange};

/// A shorter value turns up in other text by chance, and protects nothing.
const SHORTEST_SECRET: usize = 4;
const HIDDEN: &str = "(hidden)";

/// Anywhere in the name of a field, a variable or an argument.
const TELLING_WORDS: [&str; 12] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "credential",
    "privatekey",
    "accesskey",
    "apikey",
    "certificatekey",
    "userdata",
    "customdata",
];
/// Names with these endings point at a secret, or describe one.
const HARMLESS_ENDINGS: [&str; 7] = ["name", "ref", "path", "file", "ttl", "seconds", "namespace"];
/// Free text that is written to a host or run there.
const BOOTSTRAP_TEXT: [&str; 8] = [
    "content",
    "bootcommands",
    "prekubeadmcommands",
    "postkubeadmcommands",
    "additionalconfig",
    "authprovider",
    "exec",
    "extraenvs",
];

/// Whether everything under this name is to be hidden.
pub(crate) fn is_secret_name(name: &str) -> bool {
    let name: String =
        name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    let is_telling = TELLING_WORDS.iter().any(|word| name.contains(word))
        && !HARMLESS_ENDINGS.iter().any(|ending| name.ends_with(ending));
    is_telling || BOOTSTRAP_TEXT.contains(&name.as_str())
}

/// Whether a value gives itself away: a private key, an address with a password, or a document or command
/// line that sets something with a secret's name.
pub(crate) fn looks_secret(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            let has_login = |rest: &str| {
                let authority = rest.split(['/', ' ', '\n']).next().unwrap_or_default();
                authority.contains('@')
            };
            let mut settings =
                text.split_inclusive([':', '=']).filter_map(|part| part.strip_suffix([':', '=']));
            text.contains("PRIVATE KEY")
                || text.split("://").skip(1).any(has_login)
                || settings.any(|before| before.split_whitespace().next_back().is_some_and(is_secret_name))
        }
        Value::Array(items) => items.iter().any(looks_secret),
        Value::Object(members) => {
            members.iter().any(|(name, member)| is_secret_name(name) || looks_secret(member))
        }
        _ => false,
    }
}

/// The values of a Cluster's hidden variables. A patch may put them into a field of any name.
#[derive(Default)]
pub(crate) struct SecretValues(Vec<String>);

impl SecretValues {
    pub(crate) fn add_those_of(&mut self, cluster: &Value) {
        self.gather(&cluster["spec"]["topology"], false);
    }

    fn gather(&mut self, value: &Value, is_secret: bool) {
        match value {
            Value::String(text) if is_secret && text.len() >= SHORTEST_SECRET => self.0.push(text.clone()),
            Value::Array(items) => items.iter().for_each(|item| self.gather(item, is_secret)),
            Value::Object(members) => {
                let is_secret_variable = value["name"].as_str().is_some_and(is_secret_name);
                for (name, member) in members {
                    self.gather(
                        member,
                        is_secret || is_secret_name(name) || (is_secret_variable && name == "value"),
                    );
                }
            }
            _ => {}
        }
    }

    pub(crate) fn hide_in(&self, preview: &mut ClusterPreview) {
        let templates = preview.rollouts.iter_mut().flat_map(|rollout| &mut rollout.templates);
        let of_objects = preview.objects.iter_mut().flat_map(|object| &mut object.fields);
        of_objects
            .chain(templates.flat_map(|template| &mut template.fields))
            .for_each(|field| self.hide_field(field));
        for blocker in &mut preview.waiting {
            self.blank(&mut blocker.message);
        }
    }

    fn hide_field(&self, field: &mut FieldChange) {
        if field.before.iter().chain(&field.after).any(|value| self.occur_in(value)) {
            field.before = None;
            field.after = None;
            field.hidden = true;
        }
        // Only the names of list items and unusual keys come from values.
        if let Some(start) = field.path.find('[') {
            let mut rest = field.path.split_off(start);
            self.blank(&mut rest);
            field.path += &rest;
        }
    }

    fn occur_in(&self, value: &Value) -> bool {
        let has_one = |text: &String| self.0.iter().any(|secret| text.contains(secret));
        match value {
            Value::String(text) => has_one(text),
            Value::Array(items) => items.iter().any(|item| self.occur_in(item)),
            Value::Object(members) => {
                members.iter().any(|(name, member)| has_one(name) || self.occur_in(member))
            }
            _ => false,
        }
    }

    fn blank(&self, text: &mut String) {
        for secret in &self.0 {
            *text = text.replace(secret, HIDDEN);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_of_secrets_are_told_from_names_that_point_at_them() {
        for name in
            ["passwd", "dbPassword", "client_secret", "AWS_ACCESS_KEY", "content", "preKubeadmCommands"]
        {
            assert!(is_secret_name(name), "{name}");
        }
        for name in ["dataSecretName", "secretRef", "token-auth-file", "key", "contentFrom", "instanceType"] {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn a_value_can_give_itself_away() {
        for text in [
            "-----BEGIN EC PRIVATE KEY-----",
            "http://ada:hunter2@proxy.test:3128",
            "path: /etc/a\ncontent: hunter2",
            r#"{"password":"hunter2"}"#,
            "join --token=hunter2",
        ] {
            assert!(looks_secret(&json!([text])), "{text}");
        }
        for text in ["https://example.test/a@b", "image:v1.34.3", "{{ .imageRepository }}"] {
            assert!(!looks_secret(&json!(text)), "{text}");
        }
    }
}
