//! What a phase costs: requests by the API server's audit log, and processes by `/proc`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::thread::sleep;
use std::time::{Duration, Instant};

use keelwright_harness::peak_kibibytes;
use serde_json::Value;

use crate::site::Site;

/// A phase's cost runs on until there has been no write for this long. Its time does not.
const QUIET: Duration = Duration::from_secs(10);
/// Linux's unit of CPU time in `/proc`, on every architecture that we run on.
const TICKS_PER_SECOND: f64 = 100.0;

pub(crate) struct Cost {
    pub(crate) seconds: f64,
    pub(crate) controller_cpu: f64,
    /// The sum of the controllers' peaks. In a move, that of the side which needs more.
    pub(crate) mebibytes: f64,
    pub(crate) server_cpu: f64,
    pub(crate) requests: Requests,
}

/// Leases are left out.
#[derive(Default)]
pub(crate) struct Requests {
    /// Under keys such as `machines/status patch`. Refused ones count.
    pub(crate) writes: BTreeMap<String, u64>,
    pub(crate) dry_runs: u64,
    pub(crate) reads: BTreeMap<String, u64>,
}

impl Requests {
    pub(crate) fn writes(&self) -> u64 {
        self.writes.values().sum()
    }

    fn count(&mut self, event: &Value) {
        let text = |pointer: &str| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (verb, resource) = (text("/verb"), text("/objectRef/resource"));
        if text("/stage") != "RequestReceived" || resource == "leases" {
            return;
        }
        let target = format!("{resource}/{}", text("/objectRef/subresource"));
        let key = format!("{} {verb}", target.trim_end_matches('/'));
        if matches!(verb, "get" | "list" | "watch") {
            *self.reads.entry(key).or_default() += 1;
        } else if text("/requestURI").contains("dryRun=") {
            self.dry_runs += 1;
        } else {
            *self.writes.entry(key).or_default() += 1;
        }
    }
}

pub(crate) struct AuditLog {
    file: BufReader<File>,
    /// A line that the API server is still writing.
    line: Vec<u8>,
}

impl AuditLog {
    pub(crate) fn from_now(site: &Site<'_>) -> Self {
        let mut file = BufReader::new(File::open(site.cluster.audit_log()).unwrap());
        file.seek(SeekFrom::End(0)).unwrap();
        Self { file, line: Vec::new() }
    }

    /// Adds the requests since the last look.
    pub(crate) fn read_into(&mut self, requests: &mut Requests) {
        while self.file.read_until(b'\n', &mut self.line).unwrap() > 0 && self.line.ends_with(b"\n") {
            requests.count(&serde_json::from_slice(&self.line).unwrap_or_default());
            self.line.clear();
        }
    }
}

pub(crate) fn measure(sites: &[&Site<'_>], phase: impl FnOnce()) -> Cost {
    let start = Start::of(sites);
    phase();
    start.until_quiet(sites)
}

/// The counters at the start of a phase.
pub(crate) struct Start {
    time: Instant,
    logs: Vec<AuditLog>,
    /// By process id. A process that starts later has used none.
    cpu: BTreeMap<u32, f64>,
}

impl Start {
    pub(crate) fn of(sites: &[&Site<'_>]) -> Self {
        let cpu = controllers(sites).chain(servers(sites)).map(|pid| (pid, cpu_seconds(pid))).collect();
        Self { time: Instant::now(), logs: sites.iter().map(|site| AuditLog::from_now(site)).collect(), cpu }
    }

    pub(crate) fn until_quiet(mut self, sites: &[&Site<'_>]) -> Cost {
        let (seconds, mut requests) = (self.time.elapsed().as_secs_f64(), Requests::default());
        loop {
            let known = requests.writes();
            self.logs.iter_mut().for_each(|log| log.read_into(&mut requests));
            if requests.writes() == known {
                break;
            }
            sleep(QUIET);
        }
        let used = |pid| cpu_seconds(pid) - self.cpu.get(&pid).unwrap_or(&0.0);
        let peak = |site| controllers(&[site]).map(peak_mebibytes).sum::<f64>();
        let cost = Cost {
            seconds,
            controller_cpu: controllers(sites).map(used).sum(),
            mebibytes: sites.iter().copied().map(peak).fold(0.0, f64::max),
            server_cpu: servers(sites).map(used).sum(),
            requests,
        };
        // This resets each peak. Not at a phase's start, so that the first includes that of the processes.
        controllers(sites).for_each(|pid| fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap());
        cost
    }
}

fn controllers(sites: &[&Site<'_>]) -> impl Iterator<Item = u32> {
    sites.iter().flat_map(|site| &site.controllers).map(|process| process.pid())
}

fn servers(sites: &[&Site<'_>]) -> impl Iterator<Item = u32> {
    sites.iter().map(|site| site.cluster.api_server().pid())
}

fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    // User and system time are the 12th and 13th field after the name, which may have spaces.
    let times = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

fn peak_mebibytes(pid: u32) -> f64 {
    peak_kibibytes(pid).unwrap() as f64 / 1024.0
}
