//! Claims per second through a real API server: `cargo bench -p keelwright --bench claims`.

use std::time::Instant;

use keelwright_harness::crowd;

/// Times one process from its start until a backlog of claims is served.
fn main() {
    println!("{:>8}{:>10}{:>12}{:>18}", "claims", "seconds", "per second", "writes per claim");
    for count in [500, 5_000] {
        let plane = crowd::plane_with_a_pool();
        crowd::create_claims(&plane, count).ok();
        let (before, start) = (crowd::controller_writes(&plane), Instant::now());
        let _worker = crowd::worker(&plane);
        crowd::wait_until_served(&plane, count);
        let seconds = start.elapsed().as_secs_f64();
        let writes = (crowd::controller_writes(&plane) - before) as f64 / count as f64;
        println!("{count:>8}{seconds:>10.1}{:>12.1}{writes:>18.2}", count as f64 / seconds);
    }
}
