//! The cluster templates of infrastructure providers: the built-in ones, and those in local folders.

use std::path::Path;

use anyhow::{Context, Result, bail};
use keelwright_downloads::DEFAULT_KUBERNETES_VERSION;
use keelwright_manifest::Source;

use super::settings::Settings;

const DEV: &str = include_str!("dev.yaml");
const OPENSTACK: &str = include_str!("openstack.yaml");
const LOAD_BALANCER: &str = "  apiServer:\n    managedLoadBalancer: {enabled: true}\n";

/// `provider` is `NAME` or `NAME:VERSION`. One in the configuration file wins over the built-in one of its name.
pub(super) fn of_provider(provider: &str, flavor: Option<&str>, settings: &Settings) -> Result<Source> {
    let (name, version) =
        provider.split_once(':').map_or((provider, None), |(name, version)| (name, Some(version)));
    if let Some(url) = settings.provider_url(name).filter(|url| !url.starts_with("http")) {
        return in_folder(Path::new(url.trim_start_matches("file://")), version, flavor);
    }
    let dev =
        |backend| DEV.replace("BACKEND", backend).replace("DEFAULT_VERSION", DEFAULT_KUBERNETES_VERSION);
    let text = match (name, flavor) {
        ("docker", None | Some("development")) => dev("docker"),
        ("docker", Some("in-memory")) | ("in-memory", None) => dev("inMemory"),
        ("openstack", None) => OPENSTACK.into(),
        ("openstack", Some("without-lb")) => OPENSTACK.replace(LOAD_BALANCER, ""),
        ("docker" | "in-memory" | "openstack", Some(flavor)) => {
            bail!(
                "{name} has no built-in flavor {flavor}; docker has in-memory, and openstack has without-lb"
            )
        }
        _ => bail!(
            "the built-in templates are docker, in-memory and openstack, and none is downloaded. Give the template \
             of {name} with --from, or list a folder of its releases in clusterctl.yaml"
        ),
    };
    Ok(Source { name: format!("the built-in {name} template"), text })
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
