//! Tells text that is meant for cloud-init's Jinja pass from text that only has its braces.
//!
//! One syntax error makes cloud-init discard all of the data, and `${#list[@]}` in a script or `{{.Id}}` in a
//! Go template is enough. Text that may be sound Jinja is always left to it, since manifests rely on that.

use std::sync::LazyLock;

use regex::Regex;

/// A statement, or an expression that starts with instance data or a quote.
const FOR_JINJA: &str =
    r#"\{%[-+]?\s*[a-z]+\b(?s:.*)%\}|\{\{[-+]?\s*((ds|v1)[.\[]|local_hostname|instance_id|['"])"#;
/// A statement without a keyword, or an expression with a Go template's `.field` or `$variable`.
const NOT_JINJA: &str = r"\{%|\{\{-?\s*([a-z]+\s+)?(\.[A-Za-z\s}]|\$)";

/// What Jinja must see as it is: a raw block, even one that another text ends, and sound tags.
const SOUND_TAG: &str =
    r"(?s)\A(\{%[-+]?\s*raw\b.*?(endraw|\z)|\{%[-+]?\s*[a-z]+\b.*?%\}|\{\{.*?\}\}|\{#.*?#\})";
/// The start of a Go template's action.
const GO_ACTION: &str = r"\A\{\{-?\s*(([a-z]+\s+)?(\.[A-Za-z\s}]|\$)|(end|else)\s*-?\}\})";
/// It has no quotes and no spaces, so YAML's quoting and folding leave it alone.
const LITERAL_BRACE: &str = "{%raw%}{{%endraw%}";

static PATTERNS: LazyLock<[Option<Regex>; 4]> =
    LazyLock::new(|| [FOR_JINJA, NOT_JINJA, SOUND_TAG, GO_ACTION].map(|pattern| Regex::new(pattern).ok()));

/// Where a pattern's first match ends.
fn end_of(pattern: &Option<Regex>, text: &str) -> Option<usize> {
    Some(pattern.as_ref()?.find(text)?.end())
}

/// Whether the text has a tag that Jinja cannot read, and none that is clearly meant for Jinja.
pub(super) fn must_not_see(text: &str) -> bool {
    let [for_jinja, not_jinja, ..] = &*PATTERNS;
    let is_unclosed =
        |open: &str, close: &str| text.rsplit_once(open).is_some_and(|(_, rest)| !rest.contains(close));
    end_of(for_jinja, text).is_none()
        && (end_of(not_jinja, text).is_some() || is_unclosed("{{", "}}") || is_unclosed("{#", "#}"))
}

/// Text for Jinja, in which whatever only looks like a tag comes out as it went in.
pub(super) fn escape_false_tags(text: &str) -> String {
    let [.., sound_tag, go_action] = &*PATTERNS;
    // The text may begin inside a raw block that an earlier one opened.
    let mut next = text.find("endraw").filter(|end| !text[..*end].contains("raw")).unwrap_or(0);
    let mut escaped = text[..next].to_owned();
    while let Some(start) = text[next..].find('{').map(|offset| next + offset) {
        escaped += &text[next..start];
        let rest = &text[start..];
        let is_false =
            end_of(go_action, rest).is_some() || (rest.starts_with("{#") && escaped.ends_with('$'));
        let length = end_of(sound_tag, rest).filter(|_| !is_false);
        let looks_like_a_tag = ["{{", "{%", "{#"].iter().any(|open| rest.starts_with(open));
        escaped += match length {
            Some(length) => &rest[..length],
            None if looks_like_a_tag => LITERAL_BRACE,
            None => "{",
        };
        next = start + length.unwrap_or(1);
    }
    escaped + &text[next..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beside_instance_data_only_what_cannot_be_jinja_is_escaped() {
        for (text, expected) in [
            ("{{ v1.a }} ${#a} ${#b[@]} #}", "{{ v1.a }} $<#a} $<#b[@]} #}"),
            ("{{ range .A }}{{.}}{{ end }}{{ v1.a }}", "<{ range .A }}<{.}}<{ end }}{{ v1.a }}"),
            ("{{ v1.a }} printf '{%s}' {a} {{", "{{ v1.a }} printf '<%s}' {a} <{"),
        ] {
            assert_eq!(escape_false_tags(text), expected.replace('<', LITERAL_BRACE));
        }
        for sound in [
            "{% raw %}${#a}{% endraw %} {{ '{{.Id}}' }} {# note #}",
            "{% if a %}é{% endif %}",
            "{% raw %}${#a}",
            "${#a}{% endraw %}",
        ] {
            assert_eq!(escape_false_tags(sound), sound);
        }
    }

    #[test]
    fn only_text_that_cannot_be_jinja_is_kept_from_it() {
        for text in
            ["${#list[@]}", "{{.Id}}", "{{- range .A }}{{ end }}", "{{ $a }}", "a {{", "printf '{%s}'"]
        {
            assert!(must_not_see(text), "{text}");
        }
        let templates = [
            "plain {a} $b",
            "{{ local_hostname | upper }}",
            "{{ ds.meta_data.hostname }} ${#a}",
            "{% raw %}{{.Id}}{% endraw %}",
            "{{ '{{.Id}}' }}",
            "{# a comment #}",
        ];
        for text in templates {
            assert!(!must_not_see(text), "{text}");
        }
    }
}
