//! Writing files and running programs inside a container.

use std::pin::pin;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error as ClientError;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use bollard::query_parameters::{LogsOptions, UploadToContainerOptions};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use keelwright_node_image::{Error, Tree};
use tokio::io::AsyncWriteExt;

use super::inspect::Inspect;

/// How much of a program's latest output is kept.
const OUTPUT_BYTES: usize = 16 << 10;

/// Returns when the node started, in Docker's own notation.
pub(super) async fn await_boot(docker: &Docker, container: &str, timeout: Duration) -> Result<String, Error> {
    let start_time = docker.start_time(container).await?;
    let booted = tokio::time::timeout(timeout, follow_boot_log(docker, container, &start_time)).await;
    if !booted.unwrap_or(Ok(false)).map_err(Error::docker(format!("read the log of {container}")))? {
        let reason = format!("it did not boot; see `docker logs {container}`");
        return Err(Error::Docker { action: format!("bootstrap {container}"), reason });
    }
    Ok(start_time)
}

/// Copies one of Docker's images into a node's containerd.
pub(super) async fn load_image(docker: &Docker, container: &str, image: &str) -> Result<(), Error> {
    let import = ["ctr", "--namespace=k8s.io", "images", "import", "-"];
    run(docker, container, &import, docker.export_image(image)).await
}

/// Follows the container's log until it has booted or stopped. Running anything in it any sooner could
/// put that process in a cgroup that the entry point is still setting up.
async fn follow_boot_log(docker: &Docker, container: &str, start_time: &str) -> Result<bool, ClientError> {
    let since = start_time.parse::<jiff::Timestamp>().ok().and_then(|time| time.as_second().try_into().ok());
    let options = LogsOptions {
        follow: true,
        stdout: true,
        stderr: true,
        since: since.unwrap_or(0),
        ..Default::default()
    };
    let mut log = docker.logs(container, Some(options));
    let mut recent = String::new();
    while let Some(chunk) = log.try_next().await? {
        append_output(&mut recent, &chunk.to_string());
        // systemd puts colours, and in some versions the unit's name, between the two.
        if recent.lines().any(|line| line.contains("Reached target") && line.contains("Multi-User System")) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) async fn upload(docker: &Docker, container: &str, files: &Tree) -> Result<(), Error> {
    let options = UploadToContainerOptions { path: "/".to_owned(), ..Default::default() };
    let upload = async {
        docker.upload_to_container(container, Some(options), bollard::body_full(files.to_tar()?.into())).await
    };
    upload.await.map_err(Error::docker(format!("write files in {container}")))
}

/// Runs `command` to its end. A failure's error holds the end of its output.
pub(super) async fn run(
    docker: &Docker,
    container: &str,
    command: &[&str],
    stdin: impl Stream<Item = Result<Bytes, ClientError>>,
) -> Result<(), Error> {
    let action = format!("run `{}` in {container}", command.join(" "));
    let config = ExecConfig {
        cmd: Some(command.iter().map(ToString::to_string).collect()),
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        ..Default::default()
    };
    let mut recent_output = String::new();
    let exit_code = async {
        let exec = docker.create_exec(container, config).await?;
        if let StartExecResults::Attached { mut output, mut input } =
            docker.start_exec(&exec.id, None).await?
        {
            let mut stdin = pin!(stdin);
            // A program that stops reading has failed or finished, and its exit code tells which.
            while let Some(chunk) = stdin.try_next().await?
                && input.write_all(&chunk).await.is_ok()
            {}
            let _ = input.shutdown().await;
            while let Some(chunk) = output.try_next().await? {
                append_output(&mut recent_output, &chunk.to_string());
            }
        }
        Ok(docker.inspect_exec(&exec.id).await?.exit_code)
    };
    match exit_code.await.map_err(Error::docker(&action))? {
        Some(0) => Ok(()),
        _ => Err(Error::Docker { action, reason: keelwright_client::redaction::log_tail(&recent_output) }),
    }
}

fn append_output(recent: &mut String, more: &str) {
    recent.drain(..recent.floor_char_boundary(recent.len().saturating_sub(OUTPUT_BYTES)));
    recent.push_str(more);
}
