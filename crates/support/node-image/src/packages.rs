//! Debian's packages, as one tar file each: through the host's apt, or else through a Debian container.

use std::io;
use std::path::{Path, PathBuf};

use bollard::Docker;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{
    CreateContainerOptions, DownloadFromContainerOptions, LogsOptions, RemoveContainerOptions,
};
use futures::TryStreamExt;
use tokio::process::Command;
use tokio_util::io::StreamReader;

use crate::{Error, found, proxy_variables, pull};

pub(crate) const SCRIPT: &str = include_str!("fetch-packages.sh");
/// The script's exit status where apt cannot supply Debian's packages.
const UNUSABLE: i32 = 3;
pub(crate) const SUITE: &str = "trixie";
/// The one that the pinned Kubernetes packages are built for. Debian and OCI agree on its name.
pub(crate) const ARCHITECTURE: &str = "amd64";

pub(crate) const PACKAGES: &str = "base-files bash busybox ca-certificates catatonit containerd \
    containernetworking-plugins coreutils dash etcd-server grep haproxy iproute2 iptables libc-bin mount netbase \
    runc sed util-linux";

/// Fetches [`PACKAGES`] and their dependencies below `work`. Returns the folder of `NAME.tar` files.
pub(crate) async fn fetch(docker: &Docker, work: &Path) -> Result<PathBuf, Error> {
    let mut on_host = Command::new("sh");
    on_host.args(shell_arguments(&work.to_string_lossy())).kill_on_drop(true);
    let output = on_host.output().await.map_err(Error::io("run sh"))?;
    let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    match output.status.code() {
        Some(0) => {}
        Some(UNUSABLE) => {
            let image = format!("debian:{SUITE}-slim");
            let no_source = |error| Error::NoPackageSource { host: said, container: Box::new(error) };
            pull(docker, &image).await.map_err(no_source)?;
            fetch_in_container(docker, &image, work).await?;
        }
        _ => return Err(Error::Packages { output: said }),
    }
    Ok(work.join("packages"))
}

fn shell_arguments(folder: &str) -> Vec<String> {
    let fixed = ["-c", SCRIPT, "fetch-packages", folder, SUITE, ARCHITECTURE];
    fixed.into_iter().chain(PACKAGES.split_whitespace()).map(str::to_owned).collect()
}

async fn fetch_in_container(docker: &Docker, image: &str, work: &Path) -> Result<(), Error> {
    // Named after the work folder, which we have locked, so a container of this name is left over from an interrupted
    // build.
    let name = format!("keelwright-packages-{:.12}", crate::oci::sha256(work.as_os_str().as_encoded_bytes()));
    let remove = async || {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        found(docker.remove_container(&name, Some(options)).await)
            .map_err(Error::docker(format!("remove the container {name}")))
    };
    remove().await?;
    let fetched = async {
        run_script(docker, &name, image).await?;
        copy_out(docker, &name, work).await.map_err(Error::io("copy Debian's packages from their container"))
    };
    let fetched = fetched.await;
    remove().await?;
    fetched
}

async fn run_script(docker: &Docker, name: &str, image: &str) -> Result<(), Error> {
    let run = async {
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        let container = ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(vec!["sh".to_owned()]),
            cmd: Some(shell_arguments("/build")),
            env: Some(proxy_variables(&[])),
            ..Default::default()
        };
        docker.create_container(Some(options), container).await?;
        docker.start_container(name, None).await?;
        let logs = LogsOptions { follow: true, stderr: true, ..Default::default() };
        let output: String =
            docker.logs(name, Some(logs)).map_ok(|line| line.to_string()).try_collect().await?;
        match docker.wait_container(name, None).try_collect::<Vec<_>>().await {
            Err(bollard::errors::Error::DockerContainerWaitError { .. }) => {
                Ok(Err(Error::Packages { output }))
            }
            exit => exit.map(|_| Ok(())),
        }
    };
    run.await.map_err(Error::docker(format!("run the container {name}")))?
}

async fn copy_out(docker: &Docker, name: &str, work: &Path) -> io::Result<()> {
    let options = DownloadFromContainerOptions { path: "/build/packages".to_owned() };
    let download = docker.download_from_container(name, Some(options)).map_err(io::Error::other);
    let (archive, work) = (work.join("packages.tar"), work.to_owned());
    let mut file = tokio::fs::File::create(&archive).await?;
    tokio::io::copy(&mut StreamReader::new(std::pin::pin!(download)), &mut file).await?;
    tokio::task::spawn_blocking(move || tar::Archive::new(std::fs::File::open(archive)?).unpack(work)).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_vendors_source_named_stable_main_leaves_the_work_to_the_container() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().to_str().unwrap();
        std::fs::write(folder.path().join("sources.list"), format!("deb file:{path} stable main\n")).unwrap();
        let config = format!("Dir::Etc::SourceList \"{path}/sources.list\"; Dir::Etc::SourceParts \"-\";");
        std::fs::write(folder.path().join("apt.conf"), config).unwrap();

        let mut script = std::process::Command::new("sh");
        script.args(shell_arguments(&format!("{path}/work"))).env("APT_CONFIG", format!("{path}/apt.conf"));
        let output = script.output().unwrap();
        assert_eq!(output.status.code(), Some(UNUSABLE), "{output:?}");
    }
}
