//! Which values may be secrets. A preview ends up in build logs and pull requests, so doubt means yes.

use serde::de::IgnoredAny;
use serde_json::Value;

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

/// A server's refusal without the values that it quotes.
pub(crate) fn without_values(message: &str) -> String {
    const LABEL: &str = " value: ";
    let message = message.split_once(", got ").map_or(message, |(expectation, _)| expectation);
    let (mut kept, mut rest) = (String::new(), message);
    while let Some((head, tail)) = rest.split_once(LABEL) {
        kept.push_str(head);
        if !["Invalid", "Unsupported", "Duplicate"].iter().any(|label| head.ends_with(label)) {
            kept.push_str(LABEL);
            rest = tail;
            continue;
        }
        kept.push_str(" value");
        let mut values = serde_json::Deserializer::from_str(tail).into_iter::<IgnoredAny>();
        let end = match values.next() {
            Some(Ok(_)) => values.byte_offset(),
            // Older servers print lists and maps in Go's notation, which ends with a brace.
            _ => tail.rfind("}: ").map_or(tail.len(), |brace| brace + 1),
        };
        rest = tail.get(end..).unwrap_or_default();
    }
    kept + rest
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

    #[test]
    fn a_refusal_loses_each_value_and_keeps_its_causes() {
        let refusal = r#"[a: Invalid value: "hunter2: \"x\"": too odd, b: Required value: set it, c: Duplicate value: {"d":"hunter2"}]"#;
        assert_eq!(
            without_values(refusal),
            "[a: Invalid value: too odd, b: Required value: set it, c: Duplicate value]"
        );
        let mistyped = ".spec.a: expected string, got &value.valueUnstructured{Value:hunter2}";
        assert_eq!(without_values(mistyped), ".spec.a: expected string");
        let older = r#"a: Invalid value: map[string]string{"a":"hunter2: x"}: must be empty"#;
        assert_eq!(without_values(older), "a: Invalid value: must be empty");
    }
}
