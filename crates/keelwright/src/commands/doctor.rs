//! `doctor`: what is wrong in a management cluster, and what to do about it.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use keelwright_api::duration;
use keelwright_doctor::{CHECKS, Finding, Reach, Survey};
use keelwright_engine::{Clock, Connector, KubeConnector};
use serde_json::json;

use crate::connection::Connection;
use crate::output::{self, Report};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.hide(true)))]
pub(crate) struct Args {
    /// Checks to leave out, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = PossibleValuesParser::new(CHECKS.map(|(name, _)| name)))]
    skip: Vec<String>,
    /// How long to watch for objects that keep changing
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration::parse)]
    watch: Duration,
    #[command(flatten)]
    report: Report,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    ensure!(args.connection.namespace.is_none(), "it checks all namespaces; leave out --namespace");
    let is_wanted = |check: &str| !args.skip.iter().any(|skipped| skipped == check);
    let server = args.connection.connect().await?.server;
    let workloads = is_wanted("node-without-machine").then_some(&KubeConnector as &dyn Connector);
    let reach = Reach { openstack: is_wanted("unclaimed-resource"), workloads, clock: Clock::System };
    let survey = Survey::take(server, args.watch, reach).await?;
    survey.notes.iter().for_each(|note| output::note(format_args!("{note}")));
    let mut findings = survey.findings();
    findings.retain(|finding| is_wanted(finding.check));
    let text = match &findings[..] {
        [] => "Nothing is wrong.".into(),
        all => Vec::from_iter(all.iter().map(describe)).join("\n"),
    };
    args.report.print(text, &json!({ "findings": findings }))?;
    ensure!(findings.is_empty(), "findings: {}", findings.len());
    Ok(())
}

fn describe(Finding { check, subject, problem, remedy }: &Finding) -> String {
    format!("{subject} ({check})\n  {}\n  Remedy: {remedy}.\n", problem.replace('\n', "\n  "))
}
