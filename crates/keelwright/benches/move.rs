//! Moves simulated clusters between two real API servers: `cargo bench -p keelwright --bench move [-- SIZE...]`.

// The tests' support has more than this needs, and fails as tests do.
#![allow(dead_code, unused_imports, clippy::unwrap_used, clippy::panic, clippy::explicit_write)]

#[path = "../tests/tiers/plane/transfer/fleet.rs"]
mod fleet;
#[path = "../tests/tiers/support/mod.rs"]
mod support;

use std::thread::sleep;
use std::time::{Duration, Instant};

use support::{TestPlane, wait_for, wait_for_value};

const WORKERS: u32 = 3;

fn main() {
    let sizes: Vec<usize> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    println!("clusters  objects  command (s)  available (s)  requests per object  all writes per object");
    for count in if sizes.is_empty() { vec![20, 200] } else { sizes } {
        let (source, target) = (TestPlane::start(), TestPlane::start());
        let manifests =
            Vec::from_iter((0..count).map(|index| fleet::manifest(&format!("c{index}"), WORKERS)));
        source.kubectl("create -f -").stdin(&manifests.join("---\n")).ok();
        wait_until_available(&source, count);
        let writes = || [&source, &target].iter().flat_map(|plane| plane.writes().into_values()).sum::<u64>();
        let (before, start) = (writes(), Instant::now());

        let report = fleet::move_to(&source, &target, "-o json").json();
        let returned = start.elapsed().as_secs_f64();
        wait_until_available(&target, count);
        let available = start.elapsed().as_secs_f64();

        let objects = report["moved"].as_array().unwrap().len() as f64;
        let requests = report["requests"].as_f64().unwrap() / objects;
        let writes = (writes() - before) as f64 / objects;
        println!("{count:>8}{objects:>9}{returned:>13.1}{available:>15.1}{requests:>21.2}{writes:>23.2}");
    }
}

/// Waits for as long as there is progress. A look costs the API server in proportion to the fleet.
fn wait_until_available(plane: &TestPlane, count: usize) {
    let rest = || sleep(Duration::from_millis(20) * count as u32);
    let mut available = 0;
    while available < count {
        available = wait_for_value("more clusters to be available", || {
            rest();
            Some(fleet::available(plane)).filter(|now| *now > available)
        });
    }
    wait_for("every part to be at work", || fleet::is_at_work(plane));
}
