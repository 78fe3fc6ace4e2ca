//! The stored sweeps that a standby has missed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use model::{At, RawSweep};
use store::{Reader, StoreError};

use super::{Frame, Replica};
use server::{ApiError, lock};

/// A file travels in pieces, so that neither side holds it in memory.
pub(super) const PIECE_BYTES: u64 = 4 << 20;
const COMMIT_WAIT: Duration = Duration::from_secs(5);

/// One sweep. Two sweepers can give out the same id, but hardly in the same microsecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub sweep: u64,
    pub started: Timestamp,
}

/// Whether `path` names, within a store, one of the fabric's tables' files or checkpoints. Neither side
/// takes the other's word for it.
pub(super) fn is_history(path: &str, fabric: &str) -> bool {
    let plain = |name: &&str| {
        !name.starts_with('.')
            && (1..100).contains(&name.len())
            && name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._-=".contains(&byte))
    };
    let names: Vec<&str> = path.split('/').collect();
    let fits = match names[..] {
        ["_state", _, name] => name.starts_with("checkpoint-"),
        [table, _, _, name] | [table, _, _, _, name] => {
            table != "_state" && name.ends_with(".parquet")
        }
        _ => false,
    };
    fits && names.iter().all(plain) && names[1].strip_prefix("fabric=") == Some(fabric)
}

impl Replica {
    fn reader(&self) -> Result<Option<Reader>, StoreError> {
        self.store
            .as_ref()
            .map(|dir| Reader::open(dir, Some(&self.fabric)))
            .transpose()
    }

    /// The files that go on from `mark`, up to the newest sweep if the store commits it in time. `None` if
    /// the store lacks that sweep: its next deltas then start from another, and would spoil the sums.
    pub(super) fn files_after(
        &self,
        mark: Option<Mark>,
    ) -> Result<Option<Vec<PathBuf>>, StoreError> {
        let Some(reader) = self.reader()? else {
            return Ok(Some(Vec::new()));
        };
        let newest = lock(&self.recent)
            .frames
            .back()
            .map(|(_, frame)| frame.sweep.info.id);
        let deadline = Instant::now() + COMMIT_WAIT;
        while reader.extent()?.map(|extent| extent.last_sweep) < newest && Instant::now() < deadline
        {
            self.commit_wanted.store(true, Ordering::Relaxed);
            std::thread::sleep(Duration::from_millis(50));
        }
        match mark {
            Some(Mark { sweep, started }) if !reader.has_sweep(sweep, started)? => Ok(None),
            _ => reader
                .files_after(mark.map_or(0, |mark| mark.sweep))
                .map(Some),
        }
    }

    /// An early stored sweep after `mark`, with its raw values. A standby that stores it shares it.
    pub(super) fn bridge(&self, mark: Mark) -> Result<Option<Frame>, StoreError> {
        let Some(reader) = self.reader()? else {
            return Ok(None);
        };
        let mut later = reader.index(mark.started, Timestamp::MAX)?;
        later.retain(|&(sweep, started)| sweep > mark.sweep && started > mark.started);
        // Retention may have taken what the first ones need, and each try is costly.
        for &(sweep, _) in (0..usize::BITS).map_while(|step| later.get((1 << step) - 1)) {
            let image = reader.image(At::Sweep(sweep), Timestamp::now())?;
            match reader.readings(&image) {
                Err(StoreError::NoReadings(_)) => {}
                readings => {
                    let sweep = RawSweep {
                        info: image.info,
                        topology: image.topology,
                        scoring: image.scoring,
                        readings: readings?.into(),
                        restarts: Vec::new(),
                    };
                    return Ok(Some(Frame::new(sweep, image.groups)));
                }
            }
        }
        Ok(None)
    }

    /// A file's bytes from `offset`. Only its last piece is short. `None` if it has gone.
    pub(super) fn piece(&self, path: &str, offset: u64) -> Result<Option<Vec<u8>>, ApiError> {
        let Some(dir) = self
            .store
            .as_ref()
            .filter(|_| is_history(path, &self.fabric))
        else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        let read = File::open(dir.join(path)).and_then(|mut file| {
            file.seek(SeekFrom::Start(offset))?;
            file.take(PIECE_BYTES).read_to_end(&mut bytes)
        });
        match read {
            Ok(_) => Ok(Some(bytes)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(ApiError::failed(format!("cannot read {path}: {error}"))),
        }
    }
}
