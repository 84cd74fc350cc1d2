use std::fs;
use std::os::unix::fs::PermissionsExt;

use age::secrecy::ExposeSecret;
use keelwright_object::ApiObject;
use tempfile::TempDir;

use super::*;
use crate::testing::objects;

/// Written by the first release. It must stay readable, and so must never be regenerated.
const SAMPLE: &[u8] = include_bytes!("version-1.jsonl");

fn sample() -> Backup {
    Backup::decode(SAMPLE).unwrap()
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn the_first_format_stays_readable_and_is_still_what_is_written() {
    let ids: Vec<_> = sample().ids().iter().map(ToString::to_string).collect();
    assert_eq!(ids, ["Secret fleet/east-ca", "Cluster fleet/east", "DevCluster fleet/east"]);
    assert_eq!(sample().created.to_string(), "2026-12-25T12:00:00Z");
    assert_eq!(sample().encode().unwrap(), SAMPLE);
}

#[test]
fn every_truncation_and_every_changed_byte_is_refused() {
    // Without its last line break the file still has all that its checksum covers.
    for end in 0..SAMPLE.len() - 1 {
        assert!(Backup::decode(&SAMPLE[..end]).is_err(), "cut at {end}");
        let mut changed = SAMPLE.to_vec();
        changed[end] ^= 1;
        assert!(Backup::decode(&changed).is_err(), "changed at {end}");
    }
}

#[test]
fn a_refusal_says_what_is_wrong_with_the_file() {
    let text = str::from_utf8(SAMPLE).unwrap();
    let resealed = |from: &str, to: &str| {
        let body = text[..text.find(r#"{"sha256""#).unwrap()].replacen(from, to, 1);
        format!("{body}{}\n", json!({ "sha256": keelwright_pki::sha256_hex(&body) }))
    };
    for (file, cause) in [
        (String::new(), "not a Keelwright backup"),
        ("apiVersion: v1\n".into(), "not a Keelwright backup"),
        (text[..text.len() / 2].into(), "truncated"),
        (text.replace("east", "west"), "checksum does not match"),
        (text.replace('\n', "\r\n"), "line ends"),
        (text.replace(r#""version":1"#, r#""version":2"#), "format version 2"),
        (resealed(r#""objects":3"#, r#""objects":4"#), "counts 4 objects"),
        (resealed(r#""kind":"Secret","#, ""), "line 2 has no apiVersion or no kind"),
    ] {
        let refusal = Backup::decode(file.as_bytes()).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_file_is_private_and_a_failed_write_leaves_the_old_one() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("fleet.backup");
    fs::write(&path, "older").unwrap();
    sample().write(&path, &[]).unwrap();
    assert_eq!((mode(&path), Backup::read(&path, None).unwrap()), (0o600, sample()));

    let mut oversized = sample();
    oversized.objects[0].body["data"] = "a".repeat(LONGEST_LINE).into();
    assert!(oversized.write(&path, &[]).is_err());
    assert!(sample().write(folder.path(), &[]).unwrap_err().to_string().contains("not a regular file"));
    assert_eq!(
        (fs::read(&path).unwrap(), fs::read_dir(folder.path()).unwrap().count()),
        (SAMPLE.to_vec(), 1)
    );
}

#[test]
#[expect(deprecated, reason = "most age keys in use are classic ones")]
fn an_encrypted_backup_opens_for_each_recipient_and_no_one_else() {
    let folder = TempDir::new().unwrap();
    let (path, key_file) = (folder.path().join("fleet.age"), folder.path().join("key"));
    let read_with = |key: &str| {
        fs::write(&key_file, format!("# a comment\r\n{key}\r\n")).unwrap();
        Backup::read(&path, Some(&Identities::read(&key_file)?))
    };
    let refusal = |outcome: Result<Backup>| outcome.unwrap_err().to_string();
    let [first, second, stranger] = [(); 3].map(|()| age::x25519::Identity::generate());
    sample()
        .write(&path, &[&first, &second].map(|key| key.to_public().to_string().parse().unwrap()))
        .unwrap();
    let sealed = fs::read(&path).unwrap();

    assert!(!String::from_utf8_lossy(&sealed).contains("east"));
    assert_eq!(read_with(second.to_string().expose_secret()).unwrap(), sample());
    assert!(refusal(read_with(stranger.to_string().expose_secret())).contains("not encrypted to any key"));
    assert!(refusal(read_with(&first.to_public().to_string())).contains("not an age identity file"));
    assert!(refusal(Backup::read(&path, None)).contains("--identity"));
    fs::write(&path, &sealed[..sealed.len() - 1]).unwrap();
    assert!(refusal(read_with(first.to_string().expose_secret())).contains("truncated"));

    let post_quantum = age::pq::Identity::generate();
    sample().write(&path, &[post_quantum.to_public().to_string().parse().unwrap()]).unwrap();
    assert_eq!(read_with(post_quantum.to_string().expose_secret()).unwrap(), sample());
    assert!(first.to_string().expose_secret().parse::<Recipient>().is_err());
}

#[test]
fn a_directory_has_clusterctls_layout_and_keeps_the_users_own_pause() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("fleet");
    let longest = "n".repeat(253);
    let fleet =
        format!("Cluster busy {{spec: {{}}}}\nCluster idle {{spec: {{paused: true}}}}\nSecret {longest}");
    let backup = Backup { objects: objects(&fleet), ..sample() };
    backup.write_directory(&path).unwrap();

    let busy = path.join("Cluster_ns_busy.yaml");
    assert!(fs::read_to_string(&busy).unwrap().contains("paused: true"));
    assert_eq!((mode(&path), mode(&busy)), (0o700, 0o600));
    let read = Backup::read_directory(&path).unwrap();
    let pauses: Vec<_> =
        read.objects.iter().map(|object| (object.name(), object.field("/spec/paused"))).collect();
    assert_eq!(pauses, [(&*longest, None), ("busy", None), ("idle", Some(true))]);

    assert!(backup.write_directory(&path).unwrap_err().to_string().contains("not empty"));
    fs::copy(&busy, path.join("copy.yaml")).unwrap();
    assert!(Backup::read_directory(&path).unwrap_err().to_string().contains("twice"));
}
