//! The allocator's cost for one claim, by how many addresses are in use: `cargo bench -p keelwright-ipam`.

use std::error::Error;
use std::time::{Duration, Instant};

use keelwright_ipam::allocator::{AllocatedBlocks, Layout};
use serde_json::json;

const CLAIMS: usize = 20_000;
const ROUNDS: usize = 5;

fn main() -> Result<(), Box<dyn Error>> {
    println!("{:<14}{:<12}{:>8}{:>14}", "pool", "strategy", "in use", "ns per claim");
    for (subnet, sizes) in [
        ("10.0.0.0/24", &[200][..]),
        ("10.0.0.0/8", &[200, 1_000, 10_000, 100_000]),
        ("fd00::/64", &[200, 1_000, 10_000, 100_000]),
    ] {
        for strategy in ["sequential", "random"] {
            let spec =
                json!({ "namePrefix": "p", "allocationStrategy": strategy, "pools": [{ "subnet": subnet }] });
            let layout = Layout::of_metal3(&serde_json::from_value(spec)?)?;
            for &in_use in sizes {
                let rounds: Option<Vec<_>> = (0..ROUNDS).map(|_| churn(&layout, in_use)).collect();
                let best = rounds.into_iter().flatten().min().ok_or("the pool is too small")?;
                println!("{subnet:<14}{strategy:<12}{in_use:>8}{:>14}", best.as_nanos() / CLAIMS as u128);
            }
        }
    }
    Ok(())
}

/// Fills the pool. Then times claims that each release a holder picked at random, find an address and take it.
fn churn(layout: &Layout, in_use: usize) -> Option<Duration> {
    let mut state = 1_u128;
    let mut seed = || {
        state = state.wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645).wrapping_add(1);
        state >> 64
    };
    let (mut allocated, mut held) = (AllocatedBlocks::default(), Vec::new());
    for holder in 0..in_use {
        held.push(layout.next_free(&allocated, seed())?);
        allocated.add(held[holder], holder);
    }
    let start = Instant::now();
    for _ in 0..CLAIMS {
        let holder = seed() as usize % in_use;
        allocated.remove(held[holder], &holder);
        held[holder] = layout.next_free(&allocated, seed())?;
        allocated.add(held[holder], holder);
    }
    Some(start.elapsed())
}
