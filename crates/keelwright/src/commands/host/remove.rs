//! `host remove`.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Secret;
use keelwright_api::hosts::{Host, HostMachine};
use keelwright_client::Preconditions;
use keelwright_object::Resource;
use keelwright_provider_hosts::claim::Claim;
use keelwright_provider_hosts::login;
use keelwright_provider_hosts::ssh::OverSsh;

use crate::connection::{self, Connection};
use crate::output::{self, Consent};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The Host
    #[arg(value_parser = connection::name)]
    name: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn run(args: Args) -> Result<()> {
    let management = args.connection.connect().await?;
    let (resource, key) = (Resource::of::<Host>(), management.key(&args.name));
    let host: Host = management.require(&resource, &key).await?.parse()?;
    let claim = Claim::of(&host);
    if let Some(Claim { machine, .. }) = &claim
        && management.get(&Resource::of::<HostMachine>(), &management.key(machine)).await?.is_some()
    {
        bail!("Host {key} is in use; delete Machine {machine} first, or release its cluster");
    }
    let remark = if claim.is_some() { ", although it has not been cleaned" } else { "" };
    args.consent.obtain(&format!("remove Host {key} from {}{remark}", management.name)).await?;

    let secret =
        management.get(&Resource::of::<Secret>(), &management.key(&host.spec.ssh_key_secret_name)).await?;
    let secret: Option<Secret> = secret.map(|secret| secret.parse()).transpose()?;
    let secret = secret.filter(|secret| login::is_generated_for(secret, &host));
    // A claim that is placed meanwhile must stop this.
    let unchanged = Preconditions {
        uid: host.metadata.uid.clone(),
        resource_version: host.metadata.resource_version.clone(),
    };
    management
        .server
        .delete(&resource, &key, &unchanged)
        .await
        .with_context(|| format!("cannot delete Host {key}; repeat the command"))?;

    if let Some((login, pair)) =
        secret.and_then(|secret| login::of(&host.spec, Some(&secret)).ok().zip(login::key_pair(&secret).ok()))
    {
        let failure = OverSsh::default()
            .revoke(&login, &pair)
            .await
            .err()
            .map(|cause| format!("{}, because {cause}", login.server));
        for place in failure.into_iter().chain(login.bastion.map(|bastion| format!("the bastion {bastion}")))
        {
            output::note(format_args!(
                "The line that ends in keelwright:{key} is still in authorized_keys on {place}. Its private key is gone."
            ));
        }
    }
    output::print(format_args!("Host {} is removed.", key.name))
}
