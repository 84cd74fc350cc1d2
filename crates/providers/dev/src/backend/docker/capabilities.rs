//! Whether Docker would promise a container `CAP_SYS_RESOURCE` without having it, and so fail to start it.

use bollard::{ClientVersion, Docker};

/// From Docker Engine 23 on, `ALL` means the capabilities that the daemon has, and naming another is an error.
const KNOWS_ITS_OWN: ClientVersion = ClientVersion { major_version: 1, minor_version: 42 };
const SYS_RESOURCE: u64 = 1 << 24;

pub(super) fn must_drop_sys_resource(docker: &Docker) -> bool {
    let daemon_status = || {
        let pid: u32 = std::fs::read_to_string("/run/docker.pid").ok()?.trim().parse().ok()?;
        std::fs::read_to_string(format!("/proc/{pid}/status")).ok()
    };
    must_drop(docker.client_version(), daemon_status)
}

/// Where the daemon's process cannot be seen, such as from a pod, a node does without the capability.
fn must_drop(api: ClientVersion, daemon_status: impl FnOnce() -> Option<String>) -> bool {
    let bounding_set = |status: String| {
        let set = status.lines().find_map(|line| line.strip_prefix("CapBnd:"))?;
        u64::from_str_radix(set.trim(), 16).ok()
    };
    api < KNOWS_ITS_OWN && daemon_status().and_then(bounding_set).is_none_or(|set| set & SYS_RESOURCE == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_capability_is_dropped_only_for_an_old_daemon_that_may_lack_it() {
        let old = ClientVersion { major_version: 1, minor_version: 41 };
        let status = |set: &str| Some(format!("CapEff:\t0\nCapBnd:\t{set}\n"));
        assert!(!must_drop(old, || status("000001ffffffffff")));
        assert!(must_drop(old, || status("000001fffeffffff")));
        assert!(must_drop(old, || None));
        assert!(!must_drop(KNOWS_ITS_OWN, || status("000001fffeffffff")));
    }
}
