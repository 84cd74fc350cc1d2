//! Starts a node's bootstrap.

use std::time::Duration;

use bollard::Docker;
use bollard::exec::StartExecOptions;
use bollard::models::ExecConfig;
use keelwright_node_image::Error;

use super::exec::{await_boot, load_image};
use super::{bootstrap, self_hosting};

/// Starts the bootstrap once the node has booted and has its images. Safe to repeat.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Launch {
    pub(super) container: String,
    pub(super) images: Vec<String>,
    pub(super) timeout: Duration,
}

impl Launch {
    pub(super) async fn perform(self, docker: &Docker) -> Result<(), Error> {
        let Self { container, images, timeout } = &self;
        let start_time = await_boot(docker, container, *timeout).await?;
        for image in images {
            keelwright_node_image::pull(docker, image).await?;
            load_image(docker, container, image).await?;
        }
        self_hosting::load_controller_image(docker, container).await?;
        let script = format!("{}/run.sh", bootstrap::FOLDER);
        let command = vec!["sh".to_owned(), script, start_time, timeout.as_secs_f64().to_string()];
        let detach = async {
            let exec = docker
                .create_exec(container, ExecConfig { cmd: Some(command), ..Default::default() })
                .await?;
            docker.start_exec(&exec.id, Some(StartExecOptions { detach: true, ..Default::default() })).await
        };
        detach.await.map(drop).map_err(Error::docker(format!("start the bootstrap in {container}")))
    }
}
