//! The folder that holds one plane, and private files in it.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

const FOLDER_MODE: u32 = 0o700;
const FILE_MODE: u32 = 0o600;
/// What a plane writes into, replaces or empties.
const OUR_NAMES: [&str; 6] = ["cluster-kubeconfigs", "etcd", "kubeconfig", "logs", "pki", "processes.json"];

#[derive(Clone, Debug)]
pub(crate) struct Home(pub(crate) PathBuf);

impl Home {
    pub(crate) fn settings(&self) -> PathBuf {
        self.0.join("plane.json")
    }

    pub(crate) fn process_table(&self) -> PathBuf {
        self.0.join("processes.json")
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.0.join("etcd")
    }

    pub(crate) fn pki(&self, name: &str, extension: &str) -> PathBuf {
        self.0.join("pki").join(name).with_extension(extension)
    }

    pub(crate) fn log(&self, name: &str) -> PathBuf {
        self.0.join("logs").join(name).with_extension("log")
    }

    pub(crate) fn lock(&self, name: &str) -> PathBuf {
        self.locks().join(name)
    }

    /// Made before anything else, so it also marks the folder as a plane's.
    fn locks(&self) -> PathBuf {
        self.0.join("plane.locks")
    }

    pub(crate) fn is_claimed(&self) -> bool {
        self.locks().is_dir()
    }

    /// The bytes that this user can still write on the disk of the data.
    pub(crate) fn free_space(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(self.data()).or_else(|_| rustix::fs::statvfs(&self.0));
        let disk = disk.map_err(|error| Error::file("measure the disk of", &self.0)(error.into()))?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Makes the folder a plane's, and private. Refuses where that would close a folder with another
    /// purpose, such as `/tmp`, or overwrite or delete files that are not ours.
    pub(crate) fn claim(&self) -> Result<()> {
        create_folder(&self.0)?;
        let read = Error::file("read", &self.0);
        let metadata = fs::metadata(&self.0).map_err(&read)?;
        let refuse = |reason| Err(Error::UnsuitableHome { path: self.0.clone(), reason });
        if metadata.uid() != rustix::process::geteuid().as_raw() {
            return refuse("it belongs to another user");
        }

        let is_shared = metadata.mode() & 0o077 != 0;
        let has_files = fs::read_dir(&self.0).map_err(&read)?.next().is_some();
        let has_our_names = OUR_NAMES.iter().any(|name| self.0.join(name).symlink_metadata().is_ok());
        if (is_shared && has_files || has_our_names) && !self.is_claimed() {
            return refuse("it holds other files");
        }
        create_folder(&self.locks())?;
        fs::set_permissions(&self.0, Permissions::from_mode(FOLDER_MODE))
            .map_err(Error::file("protect", &self.0))?;
        create_folder(&self.0.join("pki"))?;
        create_folder(&self.0.join("logs"))
    }
}

pub(crate) fn create_folder(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path).map_err(Error::file("create", path))
}

/// Opens a private file for appending, and creates it if need be.
pub(crate) fn open(path: &Path) -> Result<File> {
    OpenOptions::new().append(true).create(true).mode(FILE_MODE).open(path).map_err(Error::file("open", path))
}

/// The file's text, if it exists.
pub(crate) fn read(path: &Path) -> Result<Option<String>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::file("read", path)(error)),
    }
}

pub(crate) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::file("remove", path)(error)),
        _ => Ok(()),
    }
}

pub(crate) fn remove_folder(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::file("remove", path)(error)),
        _ => Ok(()),
    }
}

/// Waits until the names in a folder are on the disk.
pub(crate) fn sync(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(Error::file("write", folder))
}

/// Replaces a private file in one step. After a power cut it has the old text or the new, and the new once this
/// returns.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    Draft::new(path, text)?.commit()
}

/// Like [`write`], without the wait for the disk: for what means nothing after a reboot.
pub(crate) fn write_volatile(path: &Path, text: &str) -> Result<()> {
    Draft::flushed_by(path, text, |_| Ok(()))?.rename()
}

/// A file's next text, on the disk beside it. Only making one takes space. It is removed unless it is committed.
pub(crate) struct Draft {
    path: PathBuf,
    draft: PathBuf,
}

impl Draft {
    pub(crate) fn new(path: &Path, text: &str) -> Result<Self> {
        Self::flushed_by(path, text, File::sync_all)
    }

    fn flushed_by(path: &Path, text: &str, flush: fn(&File) -> io::Result<()>) -> Result<Self> {
        let new = Self { path: path.into(), draft: path.with_added_extension("new") };
        remove(&new.draft)?;
        let mut file = open(&new.draft)?;
        file.write_all(text.as_bytes()).and_then(|()| flush(&file)).map_err(Error::file("write", path))?;
        Ok(new)
    }

    pub(crate) fn commit(self) -> Result<()> {
        self.rename()?;
        self.path.parent().map_or(Ok(()), sync)
    }

    fn rename(&self) -> Result<()> {
        fs::rename(&self.draft, &self.path).map_err(Error::file("write", &self.path))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.draft);
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use tempfile::TempDir;

    use super::*;

    pub(crate) fn claimed() -> (TempDir, Home) {
        let folder = TempDir::new().unwrap();
        let home = Home(folder.path().join("home"));
        home.claim().unwrap();
        (folder, home)
    }

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().mode() & 0o777
    }

    fn folder_with(mode: u32, files: &[&str]) -> (TempDir, Home) {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(mode)).unwrap();
        files.iter().for_each(|file| fs::write(folder.path().join(file), "mine").unwrap());
        let home = Home(folder.path().into());
        (folder, home)
    }

    #[test]
    fn an_empty_folder_and_a_plane_that_was_opened_up_become_private() {
        let (_folder, home) = folder_with(0o755, &[]);
        for _ in 0..2 {
            home.claim().unwrap();
            assert_eq!(mode(&home.0), 0o700);
            write(&home.kubeconfig(), "secret").unwrap();
            assert_eq!(mode(&home.kubeconfig()), 0o600);
            fs::set_permissions(&home.0, Permissions::from_mode(0o755)).unwrap();
        }
    }

    #[test]
    fn a_folder_with_another_purpose_is_left_as_it_is() {
        for (original_mode, file) in
            [(0o755, "notes"), (0o700, "kubeconfig"), (0o700, "pki"), (0o700, "etcd")]
        {
            let (_folder, home) = folder_with(original_mode, &[file]);
            assert!(matches!(home.claim(), Err(Error::UnsuitableHome { .. })), "{file}");
            assert_eq!(mode(&home.0), original_mode);
            assert_eq!(fs::read_dir(&home.0).unwrap().count(), 1);
        }
    }
}
