//! Changing the version of etcd under a plane's data.
//!
//! etcd upgrades its data in place and is safe to kill while it does, but no older etcd reads the result. So the data
//! is copied first, and the settings name the new version before that version runs.

use std::fs::{self, File};
use std::path::Path;

use crate::component::Component;
use crate::error::{Error, Result};
use crate::etcd_version::EtcdVersion;
use crate::home::{self, Home};
use crate::settings::Settings;

/// Refuses an etcd that cannot read the plane's data. Changes nothing.
pub(crate) async fn check(home: &Home, offered: EtcdVersion) -> Result<()> {
    let Some(settings) = settings_with_data(home)? else { return Ok(()) };
    let data = match settings.etcd_version {
        Some(recorded) => Some(recorded),
        None => EtcdVersion::of(&settings.programs.path(Component::Etcd)).await.ok(),
    };
    match data {
        Some(data) if !offered.reads(data) => {
            Err(Error::WrongEtcd { data: data.to_string(), offered: offered.to_string() })
        }
        _ => Ok(()),
    }
}

/// Copies the data and the settings, unless `next` already has them. The plane must be stopped.
///
/// The copy appears whole or not at all. Until the settings name `next` it is taken anew each time, since the
/// earlier etcd may have run in between.
pub(crate) fn keep_copy(home: &Home, next: EtcdVersion) -> Result<()> {
    if settings_with_data(home)?.is_none_or(|settings| settings.etcd_version == Some(next)) {
        return Ok(());
    }
    let kept = home.0.join(format!("before-etcd-{next}"));
    let partial = kept.with_added_extension("partial");
    let copy_all = || {
        home::remove_folder(&partial)?;
        home::create_folder(&partial)?;
        for original in [home.data(), home.settings()] {
            copy_into(&original, &partial)?;
        }
        home::sync(&partial)
    };
    if let Err(cause) = copy_all() {
        // On a full disk, the plane needs this room to run at all.
        let _ = home::remove_folder(&partial);
        return Err(Error::Copy { version: next.to_string(), source: Box::new(cause) });
    }
    home::remove_folder(&kept)?;
    fs::rename(&partial, &kept).map_err(Error::file("write", &kept))?;
    home::sync(&home.0)
}

fn settings_with_data(home: &Home) -> Result<Option<Settings>> {
    let has_data = home.data().try_exists().map_err(Error::file("read", &home.data()))?;
    if has_data { Settings::load(home) } else { Ok(None) }
}

fn copy_into(original: &Path, folder: &Path) -> Result<()> {
    let copy = folder.join(original.file_name().unwrap_or_default());
    if original.is_dir() {
        home::create_folder(&copy)?;
        let read = Error::file("read", original);
        for entry in fs::read_dir(original).map_err(&read)? {
            copy_into(&entry.map_err(&read)?.path(), &copy)?;
        }
        return home::sync(&copy);
    }
    // etcd keeps 64 MB of zeros ready for its next log file.
    if original.extension().is_some_and(|extension| extension == "tmp") {
        return Ok(());
    }
    fs::copy(original, &copy).and_then(|_| File::open(&copy)?.sync_all()).map_err(Error::file("write", &copy))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use serde_json::json;

    use super::*;
    use crate::home::tests::claimed;

    const fn etcd(minor: u32) -> EtcdVersion {
        EtcdVersion { major: 3, minor }
    }

    /// A stopped plane whose settings name this version, or are in format 1.
    fn store(home: &Home, version: Option<EtcdVersion>, data: &str) {
        let mut settings = json!({
            "format": 1,
            "ports": {"apiServer": 1, "etcd": 2, "etcdPeer": 3, "webhooks": 4},
            "programs": {
                "etcd": home.0.join("gone"),
                "kubernetes": "/",
                "keelwright": {"path": "/", "modified": 0, "size": 0},
            },
            "controllers": true,
        });
        if let Some(version) = version {
            (settings["format"], settings["etcdVersion"]) = (json!(2), json!(version));
        }
        fs::write(home.settings(), settings.to_string()).unwrap();
        fs::create_dir_all(home.data().join("member")).unwrap();
        fs::write(home.data().join("member/db"), data).unwrap();
    }

    #[test]
    fn the_version_is_read_from_what_etcd_prints() {
        assert_eq!(EtcdVersion::parse("etcd Version: 3.5.16\nGo Version: go1.24.0\n"), Some(etcd(5)));
        assert_eq!(EtcdVersion::parse("Go Version: go1.24.0\n"), None);
    }

    #[tokio::test]
    async fn an_older_etcd_and_one_that_skips_a_version_are_refused() {
        let (_folder, home) = claimed();
        store(&home, Some(etcd(5)), "data");
        for (minor, is_accepted) in [(4, false), (5, true), (6, true), (7, false)] {
            assert_eq!(check(&home, etcd(minor)).await.is_ok(), is_accepted, "3.{minor}");
        }
        fs::remove_dir_all(home.data()).unwrap();
        check(&home, etcd(4)).await.unwrap();
    }

    #[test]
    fn the_copy_follows_the_data_until_the_new_etcd_may_have_run() {
        let (_folder, home) = claimed();
        let kept = |name: &str| fs::read_to_string(home.0.join("before-etcd-3.5").join(name)).unwrap();
        for data in ["first", "written after an interrupted start"] {
            store(&home, None, data);
            fs::create_dir_all(home.0.join("before-etcd-3.5.partial/etcd/leftover")).unwrap();
            keep_copy(&home, etcd(5)).unwrap();
            assert_eq!(kept("etcd/member/db"), data);
            assert!(!home.0.join("before-etcd-3.5/etcd/leftover").exists());
        }
        store(&home, Some(etcd(5)), "upgraded");
        keep_copy(&home, etcd(5)).unwrap();
        assert_eq!(kept("etcd/member/db"), "written after an interrupted start");
        assert!(kept("plane.json").contains(r#""format":1"#));
    }

    #[test]
    fn a_copy_that_fails_leaves_nothing_behind() {
        let (_folder, home) = claimed();
        store(&home, None, "data");
        symlink("nowhere", home.data().join("member/unreadable")).unwrap();
        assert!(matches!(keep_copy(&home, etcd(5)), Err(Error::Copy { .. })));
        assert!(
            ["before-etcd-3.5", "before-etcd-3.5.partial"].iter().all(|name| !home.0.join(name).exists())
        );
    }
}
