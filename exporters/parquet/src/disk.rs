//! Every lasting change that the store makes to a disk. Tests can fail or halt each of them.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use super::Result;
use super::error::Context;
use super::file::Source;
use super::layout::{Layout, Table, names};

#[cfg(test)]
type Fault = Box<dyn FnMut() -> io::Result<()>>;

#[cfg(test)]
thread_local! {
    /// Called before each change.
    pub(super) static FAULT: std::cell::RefCell<Option<Fault>> = Default::default();
}

pub(super) fn step() -> io::Result<()> {
    #[cfg(test)]
    FAULT.with_borrow_mut(|fault| fault.as_mut().map_or(Ok(()), |fault| fault()))?;
    Ok(())
}

pub(super) fn create(path: &Path) -> Result<File> {
    step().and_then(|()| File::create(path)).writing(path)
}

/// Opens a file for rewriting in place.
pub(super) fn open_or_create(path: &Path) -> Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)
        .writing(path)
}

/// `None` if another holds the lock. It ends with its holder, however that ends.
pub(super) fn lock(path: &Path) -> Result<Option<File>> {
    let file = open_or_create(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).writing(path),
    }
}

/// Makes a directory and its parents, durably.
pub(super) fn make_dir(dir: &Path) -> Result<()> {
    let missing: Vec<&Path> = dir.ancestors().take_while(|each| !each.exists()).collect();
    if !dir.is_dir() {
        step().and_then(|()| fs::create_dir_all(dir)).writing(dir)?;
    }
    missing.into_iter().try_for_each(sync_entry)
}

/// Makes a file's coming or going durable.
pub(super) fn sync_entry(path: &Path) -> Result<()> {
    let dir = path
        .parent()
        .filter(|dir| !dir.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    step()
        .and_then(|()| File::open(dir)?.sync_all())
        .writing(dir)
}

pub(super) fn rename(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), make_dir)?;
    step().and_then(|()| fs::rename(from, to)).writing(to)
}

pub(super) fn remove(path: &Path) -> Result<()> {
    match step().and_then(|()| fs::remove_file(path)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.writing(path),
    }
}

pub(super) fn empty(dir: &Path) -> Result<()> {
    names(dir)?
        .iter()
        .try_for_each(|name| remove(&dir.join(name)))
}

pub(super) fn remove_tree(dir: &Path) -> Result<()> {
    match step().and_then(|()| fs::remove_dir_all(dir)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.writing(dir),
    }
}

/// Removes the files whose rows a merged file has too. If that file is damaged, they are the only sound
/// copy and stay.
pub(super) fn remove_replaced(layout: &Layout, table: Table) -> Result<()> {
    for date in layout.dates(table)? {
        let (parts, replaced) = layout.survey(table, date)?;
        if replaced.is_empty() {
            continue;
        }
        for merged in &parts {
            let ids = merged.first..=merged.last;
            let within: Vec<_> = replaced.iter().filter(|part| part.overlaps(&ids)).collect();
            if !within.is_empty()
                && Source::open(&merged.path)
                    .and_then(|file| file.check_all())
                    .is_ok()
            {
                within.iter().try_for_each(|part| remove(&part.path))?;
            }
        }
    }
    Ok(())
}
