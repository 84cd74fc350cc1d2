use anyhow::Result;
use keelwright_node_image::controllers;

use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Pack this program into an image in Docker, and print its name
    Build {
        /// The image's name [default: one that `install` knows, and no registry has]
        #[arg(short, long, value_name = "NAME", value_parser = name)]
        tag: Option<String>,
    },
}

pub(crate) async fn run(Command::Build { tag }: Command) -> Result<()> {
    let name = tag.map_or_else(controllers::name, Ok)?;
    controllers::build(&keelwright_node_image::connect().await?, &name).await?;
    output::print(name)
}

/// Parses an image's name, which becomes part of URLs.
pub(super) fn name(text: &str) -> Result<String, &'static str> {
    let is_name = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
        && !text.contains("//");
    is_name.then(|| text.to_owned()).ok_or("an image is named like images.example/keelwright:v1")
}
