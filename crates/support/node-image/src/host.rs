//! Whether this host can run nodes, which is better said before an image is built.

use bollard::Docker;
use bollard::models::SystemInfo;

use crate::Error;

/// All nodes draw on root's inotify allowance. Each setting comes with the least value that passes, and the one that
/// is advised.
const INOTIFY: [(&str, u64, u64); 2] =
    [("max_user_instances", 512, 512), ("max_user_watches", 65_536, 524_288)];

/// Fails for an engine whose containers this host cannot reach. Returns a warning for each limit that is low.
pub async fn check_host(docker: &Docker) -> Result<Vec<String>, Error> {
    check_engine(&docker.info().await.map_err(Error::docker("describe itself"))?)?;
    Ok(low_limits(|name| std::fs::read_to_string(format!("/proc/sys/fs/inotify/{name}")).ok()))
}

fn check_engine(info: &SystemInfo) -> Result<(), Error> {
    if info.operating_system.as_deref().is_some_and(|name| name.starts_with("Docker Desktop")) {
        Err(Error::UnreachableNetworks("Docker Desktop"))
    } else if info.security_options.iter().flatten().any(|option| option == "name=rootless") {
        Err(Error::UnreachableNetworks("rootless Docker"))
    } else {
        Ok(())
    }
}

fn low_limits(read: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let low = INOTIFY.into_iter().filter_map(|(name, least, advised)| {
        let limit = read(name)?.trim().parse::<u64>().ok().filter(|limit| *limit < least)?;
        Some(format!(
            "fs.inotify.{name} is {limit}, so with several nodes, kubelets and pods may fail with \"too many open \
             files\". Raise it with `sudo sysctl fs.inotify.{name}={advised}`"
        ))
    });
    low.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_engine_that_hides_its_networks_is_named() {
        let check = |system: &str, option: &str| {
            let info = json!({ "OperatingSystem": system, "SecurityOptions": ["name=cgroupns", option] });
            check_engine(&serde_json::from_value(info).unwrap()).map_err(|error| error.to_string())
        };
        assert_eq!(check("Ubuntu 24.04 LTS", "name=apparmor"), Ok(()));
        assert!(check("Docker Desktop", "name=seccomp").unwrap_err().contains("Docker Desktop"));
        assert!(check("Ubuntu 24.04 LTS", "name=rootless").unwrap_err().contains("rootless Docker"));
    }

    #[test]
    fn only_a_low_limit_is_reported_with_its_remedy() {
        let warnings =
            low_limits(|name| Some(if name.ends_with("instances") { "128\n" } else { "99999\n" }.into()));
        let [warning] = &warnings[..] else { panic!("{warnings:?}") };
        assert!(warning.contains("sysctl fs.inotify.max_user_instances=512"), "{warning}");
    }
}
