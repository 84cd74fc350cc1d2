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

/// Whether the text has a tag that Jinja cannot read, and none that is clearly meant for Jinja.
pub(super) fn must_not_see(text: &str) -> bool {
    static PATTERNS: LazyLock<[Option<Regex>; 2]> =
        LazyLock::new(|| [FOR_JINJA, NOT_JINJA].map(|pattern| Regex::new(pattern).ok()));
    let [for_jinja, not_jinja] =
        PATTERNS.each_ref().map(|pattern| pattern.as_ref().is_some_and(|pattern| pattern.is_match(text)));
    let is_unclosed =
        |open: &str, close: &str| text.rsplit_once(open).is_some_and(|(_, rest)| !rest.contains(close));
    !for_jinja && (not_jinja || is_unclosed("{{", "}}") || is_unclosed("{#", "#}"))
}

#[cfg(test)]
mod tests {
    use super::must_not_see;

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
