//! The figures, as Markdown tables.

use crate::fleet::Fleet;
use crate::meter::Cost;
use crate::{Costs, Phase};

/// A heading, whether the figure is divided by the number of clusters, and the figure.
type Column = (&'static str, bool, fn(&Cost) -> f64);

const COLUMNS: [Column; 7] = [
    ("Time (s)", false, |cost| cost.seconds),
    ("Peak memory (MiB)", false, |cost| cost.mebibytes),
    ("Controller CPU (ms)", true, |cost| cost.controller_cpu * 1e3),
    ("API server CPU (ms)", true, |cost| cost.server_cpu * 1e3),
    ("Writes", true, |cost| cost.requests.writes() as f64),
    ("Dry runs", true, |cost| cost.requests.dry_runs as f64),
    ("Reads", true, |cost| cost.requests.reads.values().sum::<u64>() as f64),
];

pub(crate) fn heading(product: &str, Fleet { clusters, workers }: Fleet) {
    println!("\n{product}, {clusters} clusters of {workers} workers. CPU and requests are for each cluster.");
    table_head();
}

pub(crate) fn row(phase: Phase, cost: &Cost, fleet: Fleet) {
    let cell = |(_, is_per_cluster, figure): Column| {
        format!("{:.1}", figure(cost) / if is_per_cluster { fleet.clusters as f64 } else { 1.0 })
    };
    println!("| {phase:?} | {} |", COLUMNS.map(cell).join(" | "));
}

pub(crate) fn requests(phase: Phase, cost: &Cost, fleet: Fleet) {
    println!("\n{phase:?}: the writes for one cluster, and its frequent reads.");
    let reads = cost.requests.reads.iter().filter(|(_, count)| **count >= fleet.clusters as u64);
    for (request, count) in cost.requests.writes.iter().chain(reads) {
        println!("{:>8.1}  {request}", *count as f64 / fleet.clusters as f64);
    }
}

pub(crate) fn ratios(ours: &Costs, theirs: &Costs) {
    println!("\nKeelwright as a share of Cluster API.");
    table_head();
    for ((phase, ours), (_, theirs)) in ours.iter().zip(theirs) {
        let cell = |(.., figure): Column| {
            Some(figure(ours) / figure(theirs))
                .filter(|ratio| ratio.is_finite())
                .map_or(String::new(), |ratio| format!("{ratio:.2}"))
        };
        println!("| {phase:?} | {} |", COLUMNS.map(cell).join(" | "));
    }
}

fn table_head() {
    println!("\n| Phase | {} |", COLUMNS.map(|(heading, ..)| heading).join(" | "));
    println!("|{}", "---|".repeat(1 + COLUMNS.len()));
}
