//! What must hold of a host before anything is changed on it. No message has a figure that changes by itself.

use jiff::SignedDuration;
use keelwright_api::hosts::{HostCheck, HostSpec};
use keelwright_api::version::KubernetesVersion;

use crate::report::Report;

/// In MiB, as are the next three.
const LEAST_MEMORY: i64 = 900;
/// kubeadm's own limit.
const LEAST_CONTROL_PLANE_MEMORY: i64 = 1700;
const LEAST_FREE: i64 = 3 << 10;
const LEAST_FREE_FOR_PROGRAMS: i64 = 512;
const LEAST_CONTROL_PLANE_CPUS: i64 = 2;
const MOST_CLOCK_OFFSET: SignedDuration = SignedDuration::from_mins(1);
const PORTS: [u16; 7] = [2379, 2380, 6443, 10250, 10256, 10257, 10259];
const CGROUP_CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

/// Why the host belongs to something that must not be wiped.
pub fn occupant(report: &Report) -> Option<String> {
    match (&report.owner, &report.cluster_trace) {
        (Some(owner), _) => Some(format!("it was taken by HostMachine {}", owner.name)),
        (None, Some(path)) => Some(format!("it runs a cluster that Keelwright did not make ({path} exists)")),
        (None, None) => None,
    }
}

/// Why no node can be made of the host, as clauses.
pub fn problems(spec: &HostSpec, report: &Report) -> Vec<String> {
    let mut found: Vec<_> = report.missing.iter().map(|program| format!("it lacks {program}")).collect();
    if report.go_architecture().is_none() {
        found.push(format!("its architecture {} is neither x86_64 nor aarch64", report.architecture));
    }
    if report.node_address(spec).is_none() && report.missing.is_empty() {
        found.push("it has no address for its Node; give one of its own as the node address".into());
    }
    let used: Vec<_> = PORTS.iter().filter(|port| report.ports.contains(port)).map(u16::to_string).collect();
    let lacking = CGROUP_CONTROLLERS.into_iter().filter(|name| !report.cgroup_controllers.contains(*name));
    let lacking: Vec<_> = lacking.collect();
    let is_clock_off = report.clock_offset.unsigned_abs() > MOST_CLOCK_OFFSET.unsigned_abs();
    let checks = [
        (
            HostCheck::Memory,
            report.memory < LEAST_MEMORY,
            format!("it has less than {LEAST_MEMORY} MiB of memory"),
        ),
        (HostCheck::Swap, report.swap > 0, "it has swap, in use or in /etc/fstab".into()),
        (HostCheck::Ports, !used.is_empty(), format!("something listens on its port {}", used.join(", "))),
        (HostCheck::Clock, is_clock_off, "its clock is more than a minute off".into()),
        (
            HostCheck::Cgroups,
            !lacking.is_empty(),
            format!("it lacks the cgroup controller {}", lacking.join(", ")),
        ),
    ];
    found.extend(checks.into_iter().filter_map(|(check, fails, text)| failure(spec, check, fails, &text)));
    found.extend(disk(spec, report));
    found
}

fn failure(spec: &HostSpec, check: HostCheck, fails: bool, text: &str) -> Option<String> {
    (fails && !spec.ignored_checks.contains(&check)).then(|| format!("{text} (check {check})"))
}

pub(crate) fn disk(spec: &HostSpec, report: &Report) -> Option<String> {
    let needs = [
        ("/var/lib", report.free, LEAST_FREE),
        ("/usr/local", report.free_for_programs, LEAST_FREE_FOR_PROGRAMS),
    ];
    needs.into_iter().find_map(|(path, free, least)| {
        failure(
            spec,
            HostCheck::Disk,
            free < least,
            &format!("its disk has less than {least} MiB free in {path}"),
        )
    })
}

pub(crate) fn for_version(spec: &HostSpec, report: &Report, version: &KubernetesVersion) -> Option<String> {
    let is_refused = !report.has_cgroup_v2 && (version.major(), version.minor()) >= (1, 35);
    failure(
        spec,
        HostCheck::Cgroups,
        is_refused,
        &format!("it has cgroup v1, on which no kubelet of {version} starts"),
    )
}

pub(crate) fn fits_a_control_plane(spec: &HostSpec, cpus: i64, memory: i64) -> bool {
    spec.ignored_checks.contains(&HostCheck::Memory)
        || (cpus >= LEAST_CONTROL_PLANE_CPUS && memory >= LEAST_CONTROL_PLANE_MEMORY)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    const SOUND: &str = "architecture x86_64\nmemory 2000\nfree 9000\nfree-for-programs 9000\nport 22\n\
                         cgroups 1 cpu,cpuacct cpuset memory pids\naddress 192.0.2.1\nssh-address 192.0.2.1\ntime 30\n";

    fn problems_with(line: &str, ignored_checks: Vec<HostCheck>) -> Vec<String> {
        let report = Report::parse(&format!("{SOUND}{line}"), Timestamp::UNIX_EPOCH);
        problems(&HostSpec { ignored_checks, ..HostSpec::default() }, &report)
    }

    #[test]
    fn each_fault_gets_one_message_and_some_can_be_excused() {
        assert_eq!(problems_with("", Vec::new()), [""; 0]);
        for (line, word, check) in [
            ("architecture armv7l", "armv7l", None),
            ("missing tar", "lacks tar", None),
            ("ssh-address 127.0.0.1\naddress 127.0.0.1", "no address", None),
            ("memory 500", "memory", Some(HostCheck::Memory)),
            ("swap 1", "swap", Some(HostCheck::Swap)),
            ("port 6443", "port 6443", Some(HostCheck::Ports)),
            ("time 61", "clock", Some(HostCheck::Clock)),
            ("cgroups 2 cpu cpuset pids", "controller memory", Some(HostCheck::Cgroups)),
            ("free 0\nfree-for-programs 0", "/var/lib", Some(HostCheck::Disk)),
        ] {
            let found = problems_with(line, Vec::new());
            assert!(matches!(&found[..], [only] if only.contains(word)), "{line}: {found:?}");
            assert_eq!(problems_with(line, Vec::from_iter(check)).is_empty(), check.is_some(), "{line}");
        }
    }
}
