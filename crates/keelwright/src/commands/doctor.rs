//! `doctor`: what is wrong in a management cluster, and what to do about it.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use keelwright_api::duration;
use keelwright_client::{Connector, KubeConnector};
use keelwright_doctor::{CHECKS, Finding, PLANE_CHECKS, Reach, Survey, plane_findings};
use keelwright_engine::Clock;
use serde_json::json;

use crate::connection::{Connection, Purpose};
use crate::output::{self, Report};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |flag| flag.hide(true)))]
pub(crate) struct Args {
    /// Checks to leave out, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = PossibleValuesParser::new(CHECKS.map(|(name, _)| name).into_iter().chain(PLANE_CHECKS)))]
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
    let choice = args.connection.choose(Purpose::Other).await?.announced(output::note);
    let plane = match choice.plane().await {
        Some(plane) => Some(plane.examine().await?),
        None => None,
    };
    let mut findings = plane.as_ref().map(plane_findings).unwrap_or_default();
    findings.retain(|finding| is_wanted(finding.check));
    let workloads = is_wanted("node-without-machine").then_some(&KubeConnector as &dyn Connector);
    let reach = Reach { openstack: is_wanted("unclaimed-resource"), workloads, clock: Clock::System };
    let is_down = !findings.is_empty() && plane.is_some_and(|plane| !plane.serves_reads());
    let survey = async {
        // Each request would only wait out its time limit.
        ensure!(!is_down, "the API server is not ready");
        Ok(Survey::take(choice.connect().await?.server, args.watch, reach).await?)
    };
    match survey.await {
        Ok(survey) => {
            survey.notes.iter().for_each(|note| output::note(format_args!("{note}")));
            findings.extend(survey.findings());
        }
        Err(error) if findings.is_empty() => return Err(error),
        Err(error) => findings.push(Finding {
            check: "unread",
            subject: "Its objects".into(),
            problem: format!("Could not be read: {error:#}"),
            remedy: "Put the plane right, and run this again".into(),
        }),
    }
    findings.retain(|finding| is_wanted(finding.check));
    let text = match &findings[..] {
        [] => "Nothing is wrong.".into(),
        all => all.iter().map(describe).collect::<Vec<_>>().join("\n"),
    };
    args.report.print(text, &json!({ "findings": findings }))?;
    ensure!(findings.is_empty(), "findings: {}", findings.len());
    Ok(())
}

fn describe(Finding { check, subject, problem, remedy }: &Finding) -> String {
    format!("{subject} ({check})\n  {}\n  Remedy: {remedy}.\n", problem.replace('\n', "\n  "))
}
