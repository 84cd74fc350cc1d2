//! The life of a fleet on a real API server: `cargo bench -p keelwright --bench fleet [-- --help]`.
//!
//! With `KEELWRIGHT_UPSTREAM`, Cluster API's own managers then do the same work.

#![expect(clippy::unwrap_used, reason = "it fails as tests do")]

mod chart;
mod fleet;
mod meter;
mod report;
mod site;

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use keelwright_harness::isolation;
use keelwright_harness::upstream::Upstream;

use self::fleet::{Fleet, NEW_VERSION, OLD_VERSION};
use self::meter::{Cost, measure};
use self::site::{Product, Site};

const REST: Duration = Duration::from_mins(1);

#[derive(Parser)]
struct Args {
    /// The numbers of clusters
    #[arg(default_values_t = [20])]
    sizes: Vec<usize>,
    /// The workers of each cluster
    #[arg(long, default_value_t = 3)]
    workers: usize,
    /// What to do once the clusters are made
    #[arg(long, value_delimiter = ',', num_args = 0..=1, default_value = "rest,restart,upgrade,move,delete")]
    then: Vec<Phase>,
    /// Draw the last comparison with Cluster API into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Phase {
    #[value(skip)]
    Create,
    Rest,
    Restart,
    Upgrade,
    Move,
    Delete,
}

type Costs = Vec<(Phase, Cost)>;

fn main() {
    let (args, upstream) = (Args::parse(), Upstream::from_env());
    if upstream.is_some() && !isolation::is_inside() {
        let mut again = isolation::again(isolation::launcher(), std::env::args_os().skip(1));
        std::process::exit(again.0.status().unwrap().code().unwrap_or(1));
    }
    for &clusters in &args.sizes {
        let fleet = Fleet { clusters, workers: args.workers };
        let ours = live(Product::Keelwright, fleet, &args.then);
        let Some(upstream) = &upstream else { continue };
        let theirs = live(Product::ClusterApi(upstream), fleet, &args.then);
        report::ratios(&ours, &theirs);
        if let Some(file) = &args.chart {
            std::fs::write(file, chart::draw(fleet, &ours, &theirs)).unwrap();
        }
    }
}

/// Takes one fleet through its phases, and prints the cost of each as it ends.
fn live(product: Product<'_>, fleet: Fleet, then: &[Phase]) -> Costs {
    let (mut site, mut version, mut costs) = (Site::start(product), OLD_VERSION, Costs::new());
    fleet.prepare(&site);
    report::heading(product.name(), fleet);
    for &phase in [Phase::Create].iter().chain(then) {
        let cost = match phase {
            Phase::Create => measure(&[&site], || fleet.create(&site)),
            Phase::Rest => measure(&[&site], || sleep(REST)),
            Phase::Restart => {
                let before = meter::Start::of(&[&site]);
                site.restart_controllers();
                sleep(REST);
                before.until_quiet(&[&site])
            }
            Phase::Upgrade => {
                version = NEW_VERSION;
                measure(&[&site], || fleet.upgrade(&site))
            }
            Phase::Move => {
                let target = Site::start(product);
                let cost = measure(&[&site, &target], || {
                    site.move_to(&target);
                    fleet.wait_until_running(&target, version);
                });
                site = target;
                cost
            }
            Phase::Delete => measure(&[&site], || fleet.delete(&site)),
        };
        report::row(phase, &cost, fleet);
        costs.push((phase, cost));
    }
    costs.iter().for_each(|(phase, cost)| report::requests(*phase, cost, fleet));
    costs
}
