//! One module for each command.

mod backup;
mod completion;
mod crds;
mod delete;
mod describe;
mod doctor;
mod down;
mod generate;
mod get;
mod groups;
mod host;
mod image;
mod import;
mod install;
mod move_clusters;
mod node_image;
mod node_sync;
mod plan;
mod plane;
mod release;
mod restore;
mod rollout;
mod run;
mod uninstall;
mod up;
mod version;

use std::process::ExitCode;

use anyhow::Result;

/// Kubernetes Cluster API in one binary. Start with `keelwright up`.
#[derive(clap::Parser)]
#[command(name = "keelwright", version)]
pub(crate) enum Command {
    /// Create clusters from manifests, or a quick start on Docker, and wait until they are available
    Up(up::Args),
    /// Delete the local plane's clusters, and stop the plane
    Down(down::Args),
    /// Show the state of a cluster, and what it is waiting for
    #[command(subcommand)]
    Describe(describe::Command),
    /// Check a whole management cluster, and give each finding a remedy
    Doctor(doctor::Args),
    /// Print a cluster's kubeconfig
    #[command(subcommand)]
    Get(get::Command),
    /// Delete a cluster
    #[command(subcommand)]
    Delete(delete::Command),
    /// Restart, pause or resume the replacement of machines
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Make manifests from templates
    #[command(subcommand)]
    Generate(generate::Command),
    /// Show what applying manifests would change, and which machines it would replace
    Plan(plan::Args),
    /// Manage the inventory of machines that you own
    #[command(subcommand)]
    Host(host::Command),
    /// Take a running cluster under management
    #[command(subcommand)]
    Import(import::Command),
    /// Stop managing a cluster, and leave it running
    #[command(subcommand)]
    Release(release::Command),
    /// Install Keelwright into a cluster, or upgrade it there
    Install(install::Args),
    /// Remove Keelwright from a cluster
    Uninstall(uninstall::Args),
    /// Hand clusters to another management cluster
    Move(move_clusters::Args),
    /// Save the management state in one file
    Backup(backup::Args),
    /// Bring back the management state from a backup
    Restore(restore::Args),
    /// Control the local management plane
    #[command(subcommand)]
    Plane(plane::Command),
    /// Run the controllers in the foreground
    Run(run::Args),
    /// Print the CustomResourceDefinitions
    Crds(groups::Without),
    /// Manage the image that an installation runs
    #[command(subcommand)]
    Image(image::Command),
    /// Manage the image that Docker nodes run
    #[command(subcommand)]
    NodeImage(node_image::Command),
    /// Print a completion script for a shell
    Completion(completion::Args),
    /// Print the version
    Version(version::Args),
    #[command(subcommand, hide = true)]
    Alpha(Alpha),
}

/// Commands under the spelling that clusterctl gives them.
#[derive(clap::Subcommand)]
pub(crate) enum Alpha {
    /// The same as `keelwright rollout`
    #[command(subcommand)]
    Rollout(rollout::Command),
}

impl Command {
    pub(crate) async fn run(self) -> Result<ExitCode> {
        let result = match self {
            Self::Up(args) => up::run(args).await,
            Self::Down(args) => down::run(args).await,
            Self::Describe(command) => describe::run(command).await,
            Self::Doctor(args) => doctor::run(args).await,
            Self::Get(command) => get::run(command).await,
            Self::Delete(command) => delete::run(command).await,
            Self::Rollout(command) | Self::Alpha(Alpha::Rollout(command)) => rollout::run(command).await,
            Self::Generate(command) => generate::run(command).await,
            Self::Plan(args) => return plan::run(args).await,
            Self::Host(command) => host::run(command).await,
            Self::Import(command) => import::run(command).await,
            Self::Release(command) => release::run(command).await,
            Self::Install(args) => install::run(args).await,
            Self::Uninstall(args) => uninstall::run(args).await,
            Self::Move(args) => move_clusters::run(args).await,
            Self::Backup(args) => backup::run(args).await,
            Self::Restore(args) => restore::run(args).await,
            Self::Plane(command) => plane::run(command).await,
            Self::Run(args) => run::run(args).await,
            Self::Crds(without) => crds::run(&without),
            Self::Image(command) => image::run(command).await,
            Self::NodeImage(command) => node_image::run(command).await,
            Self::Completion(args) => completion::run(&args),
            Self::Version(args) => version::run(&args),
        };
        result.map(|()| ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::Command;

    #[test]
    fn the_flags_are_consistent() {
        Command::command().debug_assert();
    }

    #[test]
    fn the_spellings_of_clusterctl_are_understood() {
        for line in [
            "get kubeconfig east -n fleet --kubeconfig a --kubeconfig-context b",
            "describe cluster east --show-conditions all --show-machinesets --show-templates --echo",
            "describe cluster east --show-resourcesets --grouping=false --color=false --namespace fleet",
            "describe cluster -c east",
            "alpha rollout restart machinedeployment/a kubeadmcontrolplane/b",
            "generate yaml --from a.yaml --list-variables --config b.yaml",
            "generate cluster east -i docker:v1.14.0 -f development --target-namespace fleet --write-to a.yaml",
            "generate cluster east --from a.yaml --kubernetes-version v1.34.3 --worker-machine-count=3 -n fleet",
            "generate cluster east --from-config-map a --from-config-map-namespace b --from-config-map-key c",
            "move --kubeconfig a --kubeconfig-context b --to-kubeconfig c --to-kubeconfig-context d -n fleet",
            "move --dry-run --hide-api-warnings all",
            "move --to-directory saved",
            "move --from-directory saved --to-kubeconfig c",
            "version -o short",
            "completion zsh",
        ] {
            let parsed = Command::try_parse_from(["keelwright"].into_iter().chain(line.split(' ')));
            assert_eq!(parsed.err().map(|error| error.to_string()), None, "{line}");
        }
    }
}
