//! The part of cloud-init's Jinja templating that manifests use: variables about the instance, and raw blocks.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Instance;

static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\{%\s*raw\s*%\}(?<raw>.*?)\{%\s*endraw\s*%\}|\{\{(?<expression>[^{}]*)\}\}|\{[{%]")
        .expect("the pattern is constant")
});

/// Returns the rendered text, and the first line with a tag that was left as it is.
pub(super) fn render(text: &str, instance: &Instance) -> (String, Option<usize>) {
    let header = text.lines().next().unwrap_or_default().replace(' ', "");
    if !header.eq_ignore_ascii_case("##template:jinja") {
        return (text.to_owned(), None);
    }
    let mut unrendered = None;
    let rendered = TAG.replace_all(text, |tag: &Captures| {
        let raw = tag.name("raw").map(|raw| raw.as_str().to_owned());
        raw.or_else(|| variable(tag.name("expression")?.as_str(), instance)).unwrap_or_else(|| {
            let tag = tag.get_match();
            unrendered.get_or_insert_with(|| {
                text.bytes().take(tag.start()).filter(|byte| *byte == b'\n').count() + 1
            });
            tag.as_str().to_owned()
        })
    });
    (rendered.into_owned(), unrendered)
}

fn variable(expression: &str, instance: &Instance) -> Option<String> {
    // `ds.meta_data["local-hostname"]` is `ds.meta_data.local_hostname`.
    let path = expression.trim().replace('[', ".").replace([']', '"', '\''], "").replace('-', "_");
    let name = path.strip_prefix("ds.meta_data.").or(path.strip_prefix("v1.")).unwrap_or(&path);
    match name {
        "local_hostname" | "hostname" => Some(instance.hostname.to_owned()),
        "instance_id" => Some(instance.id.to_owned()),
        "local_ipv4" => Some(instance.address.to_string()),
        "provider_id" => Some(instance.provider_id.to_owned()),
        _ => None,
    }
}
