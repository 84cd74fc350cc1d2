//! The programs that a node needs, and where they come from. Each is streamed to the host, which checks its digest.

use std::io;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::try_join_all;
use reqwest::{StatusCode, Url};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;

const CONTAINERD: &str = "2.1.9";
const RUNC: &str = "1.3.4";
const CNI_PLUGINS: &str = "1.8.0";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const STALL_TIMEOUT: Duration = Duration::from_mins(1);
const MOST_CHECKSUM_BYTES: u64 = 64 << 10;
const MOST_BYTES: u64 = 2 << 30;

/// What one host is to be given.
#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    /// The URL of a mirror, which has each file below its usual host's name.
    pub source: Option<String>,
    pub version: String,
    pub architecture: &'static str,
    pub with_runtime: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    /// By which the scripts know it.
    pub name: &'static str,
    pub url: String,
    pub sha256: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SourceError {
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("{url} cannot be read: {cause}")]
    Unreadable { url: String, cause: String },
    #[error("{url} has no SHA-256 for {file}")]
    NoChecksum { url: String, file: String },
}

/// A file, and the one beside it that has its checksum.
struct Published {
    name: &'static str,
    folder: String,
    file: String,
    checksums: String,
}

const IMAGES: &str = "images";

impl Release {
    fn published(&self) -> Vec<Published> {
        let Self { version, architecture: arch, .. } = self;
        let base = self.source.as_ref().map_or("https:/", |source| source.trim_end_matches('/'));
        let beside = |name, folder: String, file: String, suffix: &str| Published {
            name,
            folder: format!("{base}/{folder}"),
            checksums: format!("{file}.{suffix}"),
            file,
        };
        let releases =
            |project: &str, version: &str| format!("github.com/{project}/releases/download/v{version}");
        let kubernetes = format!("dl.k8s.io/release/{version}/bin/linux/{arch}");
        let mut all = Vec::from(
            ["kubeadm", "kubelet", "kubectl"]
                .map(|name| beside(name, kubernetes.clone(), name.into(), "sha256")),
        );
        let plugins = format!("cni-plugins-linux-{arch}-v{CNI_PLUGINS}.tgz");
        all.push(beside("cni", releases("containernetworking/plugins", CNI_PLUGINS), plugins, "sha256"));
        if self.with_runtime {
            let archive = format!("containerd-static-{CONTAINERD}-linux-{arch}.tar.gz");
            all.push(beside(
                "containerd",
                releases("containerd/containerd", CONTAINERD),
                archive,
                "sha256sum",
            ));
            let runc = beside("runc", releases("opencontainers/runc", RUNC), format!("runc.{arch}"), "");
            all.push(Published { checksums: "runc.sha256sum".into(), ..runc });
        }
        if self.source.is_some() {
            all.push(beside(IMAGES, format!("{IMAGES}/{version}"), format!("{arch}.tar"), "sha256"));
        }
        all
    }

    /// Reads the checksums. Only the archive of images may be absent.
    pub(crate) async fn resolve(&self) -> Result<Vec<Artifact>, SourceError> {
        let artifacts =
            self.published().into_iter().map(|Published { name, folder, file, checksums }| async move {
                let url = format!("{folder}/{checksums}");
                let mut text = Vec::new();
                match open(&url).await {
                    Err(SourceError::NotFound(_)) if name == IMAGES => return Ok(None),
                    opened => opened?
                        .take(MOST_CHECKSUM_BYTES)
                        .read_to_end(&mut text)
                        .await
                        .map_err(unreadable(&url))?,
                };
                match checksum(&String::from_utf8_lossy(&text), &file) {
                    Some(sha256) => Ok(Some(Artifact { name, url: format!("{folder}/{file}"), sha256 })),
                    None => Err(SourceError::NoChecksum { url, file }),
                }
            });
        Ok(try_join_all(artifacts).await?.into_iter().flatten().collect())
    }
}

/// From a digest alone, or from lines as `sha256sum` prints them.
fn checksum(text: &str, file: &str) -> Option<String> {
    text.trim_start_matches('\u{feff}').lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = words
            .next()
            .filter(|word| word.len() == 64 && word.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
        let is_for_it = words.next().is_none_or(|path| path.rsplit(['/', '*']).next() == Some(file));
        is_for_it.then(|| digest.to_ascii_lowercase())
    })
}

fn unreadable<E: std::error::Error + 'static>(url: &str) -> impl Fn(E) -> SourceError {
    move |error| {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        SourceError::Unreadable {
            url: url.to_owned(),
            cause: causes.last().map(ToString::to_string).unwrap_or_default(),
        }
    }
}

pub(crate) async fn open(url: &str) -> Result<Box<dyn AsyncRead + Send + Unpin>, SourceError> {
    let parsed = Url::parse(url).map_err(unreadable(url))?;
    if let (Ok(path), "file") = (parsed.to_file_path(), parsed.scheme()) {
        return match tokio::fs::File::open(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(SourceError::NotFound(url.to_owned()))
            }
            opened => Ok(Box::new(opened.map_err(unreadable(url))?.take(MOST_BYTES))),
        };
    }
    let client =
        reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(STALL_TIMEOUT).build();
    let response = client.map_err(unreadable(url))?.get(parsed).send().await.map_err(unreadable(url))?;
    if response.status() == StatusCode::NOT_FOUND {
        return Err(SourceError::NotFound(url.to_owned()));
    }
    let response = response.error_for_status().map_err(|error| unreadable(url)(error.without_url()))?;
    let chunks = futures::stream::try_unfold(response, |mut response| async {
        Ok::<_, reqwest::Error>(response.chunk().await?.map(|chunk| (chunk, response)))
    });
    Ok(Box::new(StreamReader::new(Box::pin(chunks.map_err(io::Error::other))).take(MOST_BYTES)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checksum_is_found_in_each_form_that_the_projects_publish() {
        let [a, b] = ["a", "b"].map(|digit| digit.repeat(64));
        let signed = format!(
            "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{b}  runc.amd64.asc\n{a}  runc.amd64\n"
        );
        for text in [
            a.clone(),
            format!("\u{feff}{}\r\n", a.to_uppercase()),
            format!("{a} *./dist/runc.amd64\n"),
            signed,
        ] {
            assert_eq!(checksum(&text, "runc.amd64").as_ref(), Some(&a), "{text}");
        }
        assert_eq!(checksum(&format!("<html>\n{b}  runc.arm64"), "runc.amd64"), None);
    }

    #[test]
    fn without_a_mirror_the_files_come_from_their_projects_over_tls() {
        let release =
            Release { source: None, version: "v1.34.3".into(), architecture: "arm64", with_runtime: false };
        let urls = Vec::from_iter(
            release.published().into_iter().map(|one| format!("{}/{}", one.folder, one.checksums)),
        );
        assert_eq!(urls[0], "https://dl.k8s.io/release/v1.34.3/bin/linux/arm64/kubeadm.sha256");
        assert!(
            urls.len() == 4 && urls[3].starts_with("https://github.com/containernetworking/plugins/"),
            "{urls:?}"
        );
    }
}
