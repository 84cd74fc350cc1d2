//! Names of generated objects, and what Kubernetes accepts as a name or label.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use keelwright_go_template::{Dialect, Template};
use serde_json::Value;

const MAX_NAME: usize = 63;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NamingError {
    #[error("cannot render the naming template: {0}")]
    Template(#[from] keelwright_go_template::Error),
    #[error(
        "the naming template gives {0:?}, but a name takes only lowercase letters, digits, '-' and '.', \
         and starts and ends with a letter or digit"
    )]
    InvalidName(String),
}

/// Renders a naming template, a Go template, to a valid object name of at most 63 characters.
///
/// `values` holds the variables, such as `{"cluster": {"name": "a"}, "machineSet": {"name": "b"},
/// "random": "x7k2p"}`. A longer name is cut, and ends with `random` so that it stays unique.
pub fn render(template: &str, values: &Value) -> Result<String, NamingError> {
    let mut name = Template::parse(template, Dialect::GO.strict())?.render(values)?;
    if name.len() > MAX_NAME {
        let random = values["random"].as_str().unwrap_or_default();
        name.truncate(name.floor_char_boundary(MAX_NAME.saturating_sub(random.len())));
        name.push_str(random);
    }
    if is_dns_subdomain(&name) { Ok(name) } else { Err(NamingError::InvalidName(name)) }
}

/// An object's name as a label value: itself if it fits, else the hash that all of Cluster API uses.
pub fn label_value(name: &str) -> String {
    if is_label_value(name) {
        return name.to_owned();
    }
    let fnv1a =
        name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("hash_{}_z", BASE64_URL_SAFE_NO_PAD.encode(fnv1a.to_be_bytes()))
}

/// Whether `text` can be the name of an object.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253
        && !text.contains(|c: char| c.is_ascii_uppercase())
        && text.split('.').all(|part| is_word(part, "-"))
}

/// Whether `text` can be the value of a label.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= MAX_NAME && is_word(text, "-_."))
}

/// Whether `text` can be the key of a label or taint.
pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// Letters and digits, with `punctuation` allowed between them.
fn is_word(text: &str, punctuation: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn name(template: &str) -> Result<String, NamingError> {
        render(template, &json!({ "cluster": { "name": "prod" }, "random": "x7k2p" }))
    }

    #[test]
    fn variables_are_filled_in() {
        assert_eq!(name("{{ .cluster.name }}-range-{{ .random }}").unwrap(), "prod-range-x7k2p");
        assert_eq!(name(r#"{{ printf "%.2s" .cluster.name }}{{ .random }}"#).unwrap(), "prx7k2p");
    }

    #[test]
    fn a_long_name_is_cut_and_keeps_its_random_end() {
        let long = "a".repeat(70);
        assert_eq!(name(&format!("{long}-{{{{ .random }}}}")).unwrap(), format!("{}x7k2p", &long[..58]));
    }

    #[test]
    fn mistakes_are_errors() {
        assert!(matches!(name("{{ .machine.name }}"), Err(NamingError::Template(_))));
        assert!(matches!(name("{{ .random"), Err(NamingError::Template(_))));
        for invalid in ["Upper", "a_b", "a-", "a..b", &"€".repeat(30)] {
            assert!(matches!(name(invalid), Err(NamingError::InvalidName(_))), "{invalid}");
        }
    }

    #[test]
    fn work_is_bounded() {
        for template in [
            "{{ range 1000000000 }}{{ end }}",
            r#"{{ define "a" }}{{ template "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#,
            r#"{{ $a := "a" }}{{ range 99 }}{{ $a = print $a $a }}{{ end }}"#,
        ] {
            let refused =
                matches!(name(template), Err(NamingError::Template(error)) if error.fault.is_limit());
            assert!(refused, "{template}");
        }
    }

    #[test]
    fn only_names_that_do_not_fit_a_label_are_hashed() {
        assert_eq!(label_value(&"a".repeat(63)), "a".repeat(63));
        assert_eq!(label_value(&"a".repeat(64)), "hash_2W8PhQ_z");
    }
}
