//! Backups, as files and as folders.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use age::secrecy::ExposeSecret;
use keelwright_harness::fleet::{available, is_at_work, items, move_to};
use keelwright_harness::{TestPlane, wait_for};

use super::{holdings, is_untouched, plane_with_a_cluster, takes_over};

#[test]
#[ignore = "slow"]
fn an_encrypted_backup_outlives_its_plane_and_a_damaged_one_is_refused_before_any_write() {
    let (lost, new) = (plane_with_a_cluster(), TestPlane::new());
    let [plain, sealed, damaged, key_file] =
        ["plain", "sealed", "damaged", "key"].map(|name| new.scratch(name));
    let key = age::pq::Identity::generate();
    fs::write(&key_file, key.to_string().expose_secret()).unwrap();
    let before = holdings(&lost);

    lost.keelwright("backup --to").arg(&plain).ok();
    lost.keelwright(&format!("backup --recipient {} --to", key.to_public())).arg(&sealed).ok();
    assert_eq!(fs::metadata(&sealed).unwrap().permissions().mode() & 0o777, 0o600);
    let text = fs::read_to_string(&plain).unwrap();
    assert!(!text.contains("AddressReservation") && !text.contains("keelwright-system"));

    // A plane without controllers is no place to move to.
    new.keelwright("plane start --no-controllers").ok();
    move_to(&lost, &new, "").fails_with(&["no controller of the provider cluster-api runs in the target"]);
    assert!(is_untouched(&lost));
    drop(lost);
    new.keelwright("plane stop").ok();
    new.keelwright("plane start").ok();

    for (content, cause) in [
        (text[..text.len() - 200].to_owned(), "truncated"),
        (text.replacen("east-workers", "west-workers", 1), "checksum does not match"),
        (text.replacen(r#""version":1"#, r#""version":2"#, 1), "format version 2"),
    ] {
        fs::write(&damaged, content).unwrap();
        new.keelwright("restore --from").arg(&damaged).fails_with(&[cause]);
    }
    let restore = |flags: &str| new.keelwright(&format!("restore {flags} --from")).arg(&sealed);
    restore("").fails_with(&["--identity"]);
    let unseal = |flags: &str| restore(flags).arg("--identity").arg(&key_file).ok();
    assert!(unseal("--dry-run").starts_with("Would restore"));
    assert_eq!(items(&new, "cluster-api,secrets").len(), 0);

    assert!(unseal("").starts_with("Restored"));
    takes_over(&new, &before);
    let since = holdings(&new);
    assert!(unseal("").starts_with("Nothing to do"));
    assert!(holdings(&new) == since, "repeating the restore changed something");
}

#[test]
#[ignore = "long"]
fn a_restore_beside_a_running_plane_stops_that_one_and_its_objects_can_be_dropped() {
    let (old, new) = (plane_with_a_cluster(), TestPlane::start());
    let (backup, before) = (new.scratch("backup"), holdings(&old));
    old.keelwright("backup --to").arg(&backup).ok();
    old.keelwright("move --forget --yes")
        .fails_with(&["no other management cluster has taken Cluster default/east"]);
    assert!(new.keelwright("restore --from").arg(&backup).ok().contains("since the backup"));
    wait_for("the earlier plane to stop", || old.get("cluster east")["spec"]["paused"] == true);
    let (findings, _) = old.keelwright("doctor --watch 0s").exits_with(1);
    assert!(findings.contains("(managed-elsewhere)") && findings.contains("move --forget"), "{findings}");

    old.keelwright("delete cluster east --yes").fails_with(&["nothing was deleted", "move --forget"]);
    old.kubectl("delete cluster east --cascade=foreground --wait=false").ok();
    old.kubectl(r#"patch cluster east --type merge -p {"metadata":{"finalizers":null}}"#)
        .fails_with(&["must keep its finalizer"]);
    assert!(old.keelwright("move --forget --dry-run").ok().starts_with("Would drop"));
    old.keelwright("move --forget").fails_with(&["--yes"]);
    assert!(old.keelwright("move --forget --yes").ok().starts_with("Dropped"));
    assert_eq!(items(&old, "cluster-api,secrets").len(), 0);
    takes_over(&new, &before);
}

#[test]
#[ignore = "long"]
fn a_folder_carries_a_cluster_as_with_clusterctl() {
    let (source, target) = (plane_with_a_cluster(), TestPlane::start());
    let (folder, before) = (target.scratch("objects"), holdings(&source));
    source.keelwright("move --to-directory").arg(&folder).ok();
    assert!(folder.join("Cluster_default_east.yaml").exists());
    wait_for("the source to be as it was", || available(&source) == 1 && is_at_work(&source));
    drop(source);

    let kubeconfig = target.keelwright("plane kubeconfig").ok();
    target
        .keelwright("move --to-kubeconfig")
        .arg(kubeconfig.trim_end())
        .arg("--from-directory")
        .arg(&folder)
        .ok();
    takes_over(&target, &before);
}
