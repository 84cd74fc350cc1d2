//! The part of cloud-init's Jinja templating that manifests use: variables about the instance, and raw blocks.

use std::net::IpAddr;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// What bootstrap data may ask about its node.
pub struct Instance<'a> {
    pub hostname: &'a str,
    pub id: &'a str,
    pub address: IpAddr,
    pub provider_id: &'a str,
}

static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\{%\s*raw\s*%\}(?<raw>.*?)\{%\s*endraw\s*%\}|\{\{(?<expression>[^{}]*)\}\}|\{[{%]")
        .expect("the pattern is constant")
});

/// Returns the rendered text, and the first line with a tag that was left as it is.
pub(crate) fn render(text: &str, instance: &Instance) -> (String, Option<usize>) {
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

#[cfg(test)]
mod tests {
    use super::*;

    const INSTANCE: Instance = Instance {
        hostname: "web-0",
        id: "0f3a",
        address: IpAddr::V4(std::net::Ipv4Addr::LOCALHOST),
        provider_id: "",
    };

    #[test]
    fn instance_variables_are_rendered_and_other_tags_are_reported() {
        let text = "## template: jinja\n{{ ds.meta_data.local_hostname }} {{ds.meta_data[\"instance-id\"]}} \
                {% raw %}{{ local_hostname }}{% endraw %}\n{{ .Values }}";
        let rendered = "## template: jinja\nweb-0 0f3a {{ local_hostname }}\n{{ .Values }}";
        assert_eq!(render(text, &INSTANCE), (rendered.to_owned(), Some(3)));
        assert_eq!(render("{{ hostname }}", &INSTANCE), ("{{ hostname }}".to_owned(), None));
    }
}
