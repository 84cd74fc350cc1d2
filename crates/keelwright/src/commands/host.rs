//! `host`: the inventory of existing machines.

mod add;
mod destination;
mod remove;
mod trust;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check machines over SSH, install a key of Keelwright's on each, and make them Hosts
    Add(Box<add::Args>),
    /// Take a Host out of the inventory, and Keelwright's key off the machine
    Remove(remove::Args),
}

pub(crate) async fn run(command: Command) -> Result<()> {
    match command {
        Command::Add(args) => add::run(*args).await,
        Command::Remove(args) => remove::run(args).await,
    }
}
