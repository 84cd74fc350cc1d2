//! What each host costs in a cluster's creation, upgrade in place and deletion, as the cluster grows.

use keelwright_fault_suite::{Cost, cost_of_hosts};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> anyhow::Result<()> {
    println!(
        "| Hosts | Phase | Writes per host | SSH commands per host | Milliseconds per host |\n|---|---|---|---|---|"
    );
    for hosts in [10, 50, 200] {
        for Cost { phase, writes, ssh_commands, time } in cost_of_hosts(hosts)? {
            let [writes, commands, time] = [writes as f64, ssh_commands as f64, time.as_secs_f64() * 1000.0]
                .map(|sum| sum / hosts as f64);
            println!("| {hosts} | {phase} | {writes:.1} | {commands:.1} | {time:.1} |");
        }
    }
    Ok(())
}
