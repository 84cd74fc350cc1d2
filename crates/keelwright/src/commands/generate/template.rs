//! The cluster templates of infrastructure providers: the built-in ones, and those in local folders.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use keelwright_manifest::Source;

use super::settings::Settings;
use crate::commands::groups::PROVIDERS;

/// `provider` is `NAME` or `NAME:VERSION`. One in the configuration file wins over the built-in one of its name.
pub(super) fn of_provider(provider: &str, flavor: Option<&str>, settings: &Settings) -> Result<Source> {
    let (name, version) =
        provider.split_once(':').map_or((provider, None), |(name, version)| (name, Some(version)));
    if let Some(url) = settings.provider_url(name).filter(|url| !url.starts_with("http")) {
        return in_folder(Path::new(url.trim_start_matches("file://")), version, flavor);
    }
    built_in(name, flavor)
}

fn built_in(name: &str, flavor: Option<&str>) -> Result<Source> {
    let all = PROVIDERS.iter().flat_map(|provider| provider.templates);
    let named: Vec<_> = all.clone().filter(|template| template.infrastructure == name).collect();
    if let Some(template) = named.iter().find(|template| template.flavor == flavor) {
        return Ok(Source { name: format!("the built-in {name} template"), text: (template.text)() });
    }
    if named.is_empty() {
        bail!(
            "no template is downloaded, and the built-in ones are: {}. Give the template of {name} with --from, or \
             list a folder of its releases in clusterctl.yaml",
            listed(all.map(|template| template.infrastructure))
        );
    }
    let flavors = listed(named.iter().filter_map(|template| template.flavor));
    bail!("{name} has no built-in flavor {}; its flavors are: {flavors}", flavor.unwrap_or_default())
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names: Vec<_> = names.collect::<BTreeSet<_>>().into_iter().collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// `components` is `RELEASES/VERSION/FILE`, and its `VERSION` may be `latest`.
fn in_folder(components: &Path, version: Option<&str>, flavor: Option<&str>) -> Result<Source> {
    let release = components.parent().unwrap_or(components);
    let releases = release.parent().unwrap_or(release);
    let release = match version {
        Some(version) => releases.join(version),
        None if release.ends_with("latest") => {
            let entries =
                releases.read_dir().with_context(|| format!("cannot read {}", releases.display()))?;
            let versions = entries.flatten().filter_map(|entry| {
                let version = semver::Version::parse(entry.file_name().to_str()?.strip_prefix('v')?).ok()?;
                Some(((version.pre.is_empty(), version), entry.path()))
            });
            versions.max().with_context(|| format!("{} has no folder such as v1.0.0", releases.display()))?.1
        }
        None => release.into(),
    };
    let suffix = flavor.map(|flavor| format!("-{flavor}")).unwrap_or_default();
    Ok(Source::read(&release.join(format!("cluster-template{suffix}.yaml")))?)
}
