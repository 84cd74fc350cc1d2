//! A backup as `clusterctl move --to-directory` lays it out: one file for each object, with Clusters and
//! ClusterClasses paused.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use keelwright_api::cluster::{Cluster, ClusterClass};
use keelwright_manifest::Source;
use keelwright_object::{ApiObject, Object};
use serde_json::Value;

use crate::backup::parse_object;
use crate::error::Result;
use crate::files::parent_of;
use crate::{Backup, Error, FileError, Id, MOST_BYTES, MOST_OBJECTS, ObjectError, hold};

/// Tells the user's own pause from the one that the layout calls for.
const STAYS_PAUSED: &str = "keelwright.io/stays-paused";
/// File systems allow 255 bytes, and an object's name alone may have 253.
const LONGEST_STEM: usize = 200;

fn is_stored_paused(object: &Object) -> bool {
    object.resource.is::<Cluster>() || object.resource.is::<ClusterClass>()
}

impl Backup {
    /// Fills a new or empty folder in one step. Only its owner can read it.
    pub fn write_directory(&self, path: &Path) -> Result<()> {
        // Files from an earlier run would bring back machines that have gone since.
        if fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::in_file(path)(FileError::FolderNotEmpty));
        }
        let write = || -> io::Result<()> {
            let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
            let draft = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent_of(path))?;
            self.objects.iter().try_for_each(|object| write_object(draft.path(), object.clone()))?;
            fs::rename(draft.path(), path)?;
            File::open(parent_of(path))?.sync_all()
        };
        write().map_err(FileError::Write).map_err(Error::in_file(path))
    }

    pub fn read_directory(path: &Path) -> Result<Self> {
        let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut files: Vec<PathBuf> = entries.map_err(FileError::Read).map_err(Error::in_file(path))?;
        files.retain(|file| {
            file.is_file()
                && file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json")
        });
        files.sort();
        let mut objects = BTreeMap::new();
        let mut bytes = 0;
        for file in &files {
            let source = Source::read(file).map_err(Error::refused)?;
            bytes += source.text.len();
            let values = source.values().map_err(Error::refused)?;
            if values.is_empty() {
                return Err(Error::in_file(file)(FileError::NoObject));
            }
            for json in values {
                let object =
                    read_object(json).map_err(FileError::MalformedObject).map_err(Error::in_file(file))?;
                if let Some(duplicate) = objects.insert(Id::of(&object), object) {
                    return Err(Error::in_file(file)(FileError::Duplicate(format!("{duplicate:?}"))));
                }
            }
            if bytes > MOST_BYTES || objects.len() > MOST_OBJECTS {
                return Err(Error::in_file(path)(FileError::FolderTooLarge));
            }
        }
        if objects.is_empty() {
            return Err(Error::in_file(path)(FileError::NoManifests));
        }
        Ok(Self {
            created: Timestamp::now(),
            objects: objects.into_values().collect(),
            namespace: None,
            is_snapshot: false,
        })
    }
}

fn write_object(folder: &Path, mut object: Object) -> io::Result<()> {
    if is_stored_paused(&object) {
        if hold::is_paused(&object) {
            object.set_annotation(STAYS_PAUSED, "");
        } else {
            hold::set_pause(&mut object, true.into());
        }
    }
    let Id { group, kind, namespace, name } = Id::of(&object);
    let stem = format!("{kind}_{namespace}_{name}");
    let create = |stem: &str| {
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(folder.join(format!("{stem}.yaml")))
    };
    let mut file = match create(&stem) {
        // Two groups have a kind IPAddress.
        Err(error)
            if matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::InvalidFilename) =>
        {
            create(&format!(
                "{stem:.LONGEST_STEM$}_{:.16}",
                keelwright_pki::sha256_hex(format!("{group}/{stem}"))
            ))?
        }
        file => file?,
    };
    file.write_all(keelwright_manifest::yaml::to_string(&object).map_err(io::Error::other)?.as_bytes())?;
    file.sync_all()
}

fn read_object(json: Value) -> Result<Object, ObjectError> {
    let mut object = parse_object(json)?;
    if object.annotation(STAYS_PAUSED).is_some() {
        object.remove_annotation(STAYS_PAUSED);
    } else if is_stored_paused(&object) {
        hold::set_pause(&mut object, Value::Null);
    }
    Ok(object)
}
