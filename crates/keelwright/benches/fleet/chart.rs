//! The comparison with Cluster API, as pairs of bars.

use crate::fleet::Fleet;
use crate::meter::Cost;
use crate::{Costs, Phase};

const WIDTH: usize = 760;
const BARS_START: f64 = 270.0;
const LONGEST_BAR: f64 = 340.0;
const BAR_HEIGHT: usize = 16;
const ROW_HEIGHT: usize = 48;
const HEAD_HEIGHT: usize = 48;

/// A label, its phase, and the figure from that phase's cost and the number of clusters.
type Row = (&'static str, Phase, fn(&Cost, f64) -> f64);

const ROWS: [Row; 5] = [
    ("Writes and dry runs for each cluster", Phase::Create, |cost, clusters| {
        (cost.requests.writes() + cost.requests.dry_runs) as f64 / clusters
    }),
    ("Controller CPU for each cluster (ms)", Phase::Create, |cost, clusters| {
        cost.controller_cpu * 1e3 / clusters
    }),
    ("Peak memory (MiB)", Phase::Create, |cost, _| cost.mebibytes),
    ("Until all are available (s)", Phase::Create, |cost, _| cost.seconds),
    ("A move, until available again (s)", Phase::Move, |cost, _| cost.seconds),
];

pub(crate) fn draw(fleet: Fleet, ours: &Costs, theirs: &Costs) -> String {
    let (mut shapes, mut top) = (String::new(), HEAD_HEIGHT);
    for (label, phase, figure) in ROWS {
        let of = |costs: &Costs| {
            costs.iter().find(|(each, _)| *each == phase).map(|(_, cost)| figure(cost, fleet.clusters as f64))
        };
        let Some((ours, theirs)) = of(ours).zip(of(theirs)) else { continue };
        let bar = |top: usize, product: &str, colour: &str, value: f64| {
            let length = LONGEST_BAR * value / ours.max(theirs);
            let (end, baseline) = (BARS_START + length + 6.0, top + BAR_HEIGHT - 3);
            format!(
                "<rect x='{BARS_START}' y='{top}' width='{length:.0}' height='{BAR_HEIGHT}' fill='{colour}'/>\n\
                 <text x='{end:.0}' y='{baseline}'>{value:.0}, {product}</text>\n"
            )
        };
        shapes += &format!("<text x='16' y='{}'>{label}</text>\n", top + BAR_HEIGHT + 5);
        shapes += &bar(top, "Keelwright", "#1f6feb", ours);
        shapes += &bar(top + BAR_HEIGHT + 2, "Cluster API", "#afb8c1", theirs);
        top += ROW_HEIGHT;
    }
    let Fleet { clusters, workers } = fleet;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{top}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='16' y='26' font-weight='bold'>Making {clusters} clusters of one control plane Machine and {workers} \
         workers. Shorter is better.</text>\n\
         {shapes}</svg>\n"
    )
}
