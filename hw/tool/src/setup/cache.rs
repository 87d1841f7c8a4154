//! Downloads, kept in the user's cache folder so that every checkout shares them.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub(crate) struct Cache(PathBuf);

impl Cache {
    pub(crate) fn of_user() -> Result<Self> {
        let folder = dirs::cache_dir().context("there is no cache folder: set XDG_CACHE_HOME")?;
        Ok(Self(folder.join("bluebell")))
    }

    /// Where the entry `name` is, or would be.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// The entry `name`, if it has been fetched.
    pub(super) fn get(&self, name: &str) -> Option<PathBuf> {
        Some(self.path(name)).filter(|entry| entry.is_dir())
    }

    /// The entry `name`. If it is missing, `fetch` first creates it at the path that it is given.
    ///
    /// An entry gets its name only once it is whole, and only one process fetches it.
    pub(super) fn get_or_fetch(
        &self,
        name: &str,
        fetch: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        if let Some(entry) = self.get(name) {
            return Ok(entry);
        }
        let _lock =
            (self.lock(name)).with_context(|| format!("cannot use {}", self.0.display()))?;
        if let Some(entry) = self.get(name) {
            return Ok(entry);
        }

        // An interrupted attempt's tools may still be writing, so each attempt has its own folder.
        let attempts = self.0.join(format!("{name}.partial"));
        let _ = fs::remove_dir_all(&attempts);
        fs::create_dir_all(&attempts)?;
        let attempt = attempts.join(std::process::id().to_string());
        let entry = self.0.join(name);
        let fetched = fetch(&attempt).and_then(|()| {
            rustix::fs::syncfs(File::open(&attempt)?)?;
            Ok(fs::rename(&attempt, &entry)?)
        });
        let _ = fs::remove_dir_all(&attempts);
        fetched.map(|()| entry)
    }

    /// Keeps other processes from setting `name` up until the file is dropped.
    pub(super) fn lock(&self, name: &str) -> Result<File> {
        fs::create_dir_all(&self.0)?;
        let file = File::create(self.0.join(format!("{name}.lock")))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                eprintln!("Waiting for another process to set up {name}");
                file.lock()?;
            }
            result => result?,
        }
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;
    use std::time::Duration;

    use anyhow::bail;

    use super::*;

    #[test]
    fn a_failed_fetch_leaves_no_entry() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache(folder.path().into());
        let failed = cache.get_or_fetch("tool", |path| {
            fs::create_dir(path)?;
            fs::write(path.join("half"), "")?;
            bail!("the network went away")
        });
        assert!(failed.is_err());
        assert_eq!(cache.get("tool"), None);

        let entry = cache.get_or_fetch("tool", |path| Ok(fs::create_dir(path)?));
        assert_eq!(fs::read_dir(entry.unwrap()).unwrap().count(), 0);
    }

    #[test]
    fn racing_users_fetch_once_and_see_it_whole() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache(folder.path().into());
        let fetches = AtomicUsize::new(0);
        let fetch = |path: &Path| {
            fetches.fetch_add(1, Ordering::Relaxed);
            fs::create_dir(path)?;
            thread::sleep(Duration::from_millis(50));
            Ok(fs::write(path.join("last"), "")?)
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let entry = cache.get_or_fetch("tool", fetch).unwrap();
                    assert!(entry.join("last").exists());
                });
            }
        });
        assert_eq!(fetches.into_inner(), 1);
    }
}
