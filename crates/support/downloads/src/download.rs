//! Getting an archive from a mirror and checking it against its pin.

use std::path::Path;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use indicatif::ProgressBar;
use reqwest::Url;
use tokio::io::AsyncWriteExt;

use crate::error::{Error, Result};
use crate::mirrors::other_source;
use crate::pins::Package;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Limits silence, not the whole download, so a slow line gets as long as it needs.
const STALL_TIMEOUT: Duration = Duration::from_mins(1);
/// The limit for a package whose size is not pinned.
const MAX_BYTES: u64 = 128 << 20;

/// The archive from the first of `urls` that has it. If none does, the error is about the first.
pub(crate) async fn from_any(
    urls: &[Url],
    package: &Package,
    folder: &Path,
    bar: &ProgressBar,
) -> Result<std::fs::File> {
    let mut first_error = None;
    for url in urls {
        match verified(url, package, folder, bar).await {
            Err(error @ (Error::Download { .. } | Error::Corrupt { .. })) => {
                first_error = first_error.or(Some(error))
            }
            outcome => return outcome,
        }
    }
    Err(first_error.unwrap_or_else(|| Error::no_source(package)))
}

/// Downloads into a nameless file in `folder`, of which nothing remains however the process ends.
/// The file is returned only if it matches the pin.
async fn verified(url: &Url, package: &Package, folder: &Path, bar: &ProgressBar) -> Result<std::fs::File> {
    // Errors name the host alone, because the URL of a private mirror holds a password or token.
    let host = || url.origin().ascii_serialization();
    let failed = |error| Error::Download {
        package: package.to_string(),
        host: host(),
        cause: cause(error),
        other_source: other_source(package),
    };
    let corrupt = |cause| Error::Corrupt {
        package: package.to_string(),
        host: host(),
        cause,
        other_source: other_source(package),
    };

    let client = reqwest::Client::builder()
        .user_agent(concat!("keelwright/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(STALL_TIMEOUT)
        .build()
        .map_err(failed)?;
    let response = client.get(url.clone()).send().await;
    let mut response = response.and_then(reqwest::Response::error_for_status).map_err(failed)?;

    let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(folder).map_err(Error::write(folder))?);
    let mut hash = Context::new(&SHA256);
    let (mut size, limit) = (0, package.size.unwrap_or(MAX_BYTES));
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        size += chunk.len() as u64;
        if size > limit {
            return Err(corrupt(format!("it is longer than the expected {limit} bytes")));
        }
        hash.update(&chunk);
        file.write_all(&chunk).await.map_err(Error::write(folder))?;
        bar.set_position(size);
    }
    file.flush().await.map_err(Error::write(folder))?;

    let sha256 = keelwright_pki::hex(hash.finish().as_ref());
    if sha256 != package.sha256 {
        return Err(corrupt(format!("its SHA-256 is {sha256}, not {}", package.sha256)));
    }
    Ok(file.into_std().await)
}

/// The innermost cause; the layers around it only repeat that a request failed.
fn cause(error: reqwest::Error) -> String {
    if let Some(status) = error.status() {
        return format!("the server answered {status}");
    }
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
