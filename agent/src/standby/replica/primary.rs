//! A standby's requests. Nothing in an answer is trusted.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use ureq::http::StatusCode;

use super::history::{PIECE_BYTES, is_history};
use super::{FORMAT, Frame, LARGEST, Mark, Next, State};
use server::{ApiError, Client};

const STATE_BYTES: u64 = 1 << 16;
const ANSWER_BYTES: u64 = 1 << 28;
const TIMEOUT: Duration = Duration::from_secs(120);
/// How often a copy lists the files again because one was merged into another.
const MOST_LISTINGS: usize = 100;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// Somebody is there, whom this standby is not set up to follow.
    #[error("{0}")]
    Refused(String),
    /// It may pass.
    #[error("{0}")]
    Failed(String),
}

pub(crate) struct Primary {
    client: Client,
    fabric: String,
}

impl Primary {
    pub fn new(url: &str, token_file: Option<&Path>, fabric: &str) -> Result<Primary, ApiError> {
        Ok(Primary {
            client: Client::new(url, token_file)?,
            fabric: fabric.to_owned(),
        })
    }

    /// `None` for what has gone, and no bytes for what is yet to come.
    fn get(
        &self,
        what: &str,
        parameters: &[(&str, Option<String>)],
        timeout: Duration,
        limit: u64,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let given = parameters
            .iter()
            .filter_map(|(key, value)| Some((key.to_string(), value.clone()?)));
        let failed = |error: ureq::Error| Fault::Failed(error.to_string());
        let route = format!("replica/{what}");
        let mut response = self
            .client
            .get(&route, &given.collect::<Vec<_>>(), timeout)
            .map_err(failed)?;
        let status = response.status();
        let body = response
            .body_mut()
            .with_config()
            .limit(limit + 1)
            .read_to_vec();
        if status.is_success() || status == StatusCode::GONE {
            return Ok(Some(body.map_err(failed)?).filter(|_| status.is_success()));
        }
        let said = body
            .ok()
            .and_then(|body| serde_json::from_slice::<ApiError>(&body).ok());
        let said = said.map_or(String::new(), |error| format!(" ({:.300?})", error.message));
        Err(match status.as_u16() {
            401 | 403 => Fault::Refused(format!(
                "it does not let this standby in ({status}); give its read-only token with --primary-token-file"
            )),
            // A proxy answers so for a primary that has died.
            408 | 429 | 500.. => Fault::Failed(format!("it answered {status}{said}")),
            _ => Fault::Refused(format!(
                "it answered {status}{said}; check the URL and its version"
            )),
        })
    }

    pub fn state(&self, timeout: Duration) -> Result<State, Fault> {
        self.state_with(&[], timeout)
    }

    /// Also tells the agent, whose process is `run`, that this one sweeps too, under `epoch`.
    pub fn state_as_rival(&self, run: i64, epoch: u64, timeout: Duration) -> Result<State, Fault> {
        self.state_with(
            &[
                ("run", Some(run.to_string())),
                ("rival_epoch", Some(epoch.to_string())),
            ],
            timeout,
        )
    }

    fn state_with(
        &self,
        parameters: &[(&str, Option<String>)],
        timeout: Duration,
    ) -> Result<State, Fault> {
        let body = self
            .get("state", parameters, timeout, STATE_BYTES)?
            .unwrap_or_default();
        let foreign =
            || Fault::Refused("it does not answer as a madsweep agent does; check the URL".into());
        let value: serde_json::Value = serde_json::from_slice(&body).map_err(|_| foreign())?;
        check_format(value["format"].as_u64().ok_or_else(foreign)?)?;
        match serde_json::from_value::<State>(value).map_err(|_| foreign())? {
            State { fabric, .. } if fabric != self.fabric => Err(Fault::Refused(format!(
                "it sweeps the fabric {:?}, and not {:?}; give both the same --name",
                fabric.chars().take(64).collect::<String>(),
                self.fabric
            ))),
            state if state.sweep.max(state.epoch) > LARGEST => Err(foreign()),
            state => Ok(state),
        }
    }

    /// What follows the sweep that started at `after`. The topology of `known` is not sent again.
    pub fn next(
        &self,
        after: Option<Timestamp>,
        known: Option<&Frame>,
        skip: bool,
    ) -> Result<Next, Fault> {
        let parameters = [
            ("after", after.map(|after| after.to_string())),
            (
                "topology",
                known.map(|frame| frame.topology_since.to_string()),
            ),
            ("skip", Some(skip.to_string())),
        ];
        Ok(
            match self.get("next", &parameters, TIMEOUT, ANSWER_BYTES)? {
                None => Next::Gap,
                Some(bytes) if bytes.is_empty() => Next::Nothing,
                Some(bytes) => Next::Frame(Frame::decode(&bytes, known)?.into()),
            },
        )
    }

    /// A stored sweep after `mark`, for a store that cannot [`Self::copy`] from there.
    pub fn bridge(&self, mark: Option<Mark>) -> Result<Option<Frame>, Fault> {
        let bytes = self.get("bridge", &naming(mark), TIMEOUT, ANSWER_BYTES)?;
        bytes.map(|bytes| Frame::decode(&bytes, None)).transpose()
    }

    /// Makes `dir` hold the files that go on from `mark` and no others, without fetching again what it has.
    /// Returns how many they are, or `None` if the primary's store lacks that sweep.
    pub fn copy(
        &self,
        mark: Option<Mark>,
        dir: &Path,
        go_on: &dyn Fn() -> bool,
    ) -> Result<Option<usize>, Fault> {
        'listing: for _ in 0..MOST_LISTINGS {
            let Some(body) = self.get("files", &naming(mark), TIMEOUT, ANSWER_BYTES)? else {
                return Ok(None);
            };
            let listed = serde_json::from_slice::<Vec<String>>(&body).ok();
            let paths =
                listed.filter(|paths| paths.iter().all(|path| is_history(path, &self.fabric)));
            let paths = paths
                .ok_or_else(|| Fault::Failed("it lists files that no store has".to_owned()))?;
            fs::create_dir_all(dir)
                .and_then(|()| prune(dir, &paths.iter().map(|path| dir.join(path)).collect()))
                .map_err(|error| unwritable(dir, error))?;
            for path in paths.iter().filter(|path| !dir.join(path).exists()) {
                if !self.fetch(path, dir, go_on)? {
                    continue 'listing;
                }
            }
            return Ok(Some(paths.len()));
        }
        Err(Fault::Failed(
            "its files go faster than they can be fetched".to_owned(),
        ))
    }

    /// Says whether the file was still there.
    fn fetch(&self, path: &str, dir: &Path, go_on: &dyn Fn() -> bool) -> Result<bool, Fault> {
        let draft = dir.join("draft");
        let place = dir.join(path);
        let unwritable = |error| unwritable(dir, error);
        let mut file = fs::File::create(&draft).map_err(unwritable)?;
        for offset in (0u64..)
            .step_by(PIECE_BYTES as usize)
            .take_while(|_| go_on())
        {
            let parameters = [
                ("path", Some(path.to_owned())),
                ("offset", Some(offset.to_string())),
            ];
            let Some(piece) = self.get("file", &parameters, TIMEOUT, PIECE_BYTES)? else {
                return Ok(false);
            };
            file.write_all(&piece).map_err(unwritable)?;
            if (piece.len() as u64) < PIECE_BYTES {
                fs::create_dir_all(place.parent().unwrap_or(dir)).map_err(unwritable)?;
                return fs::rename(&draft, &place)
                    .map(|()| true)
                    .map_err(unwritable);
            }
        }
        Err(Fault::Failed("the copy was stopped".to_owned()))
    }
}

pub(super) fn check_format(found: u64) -> Result<(), Fault> {
    if found == u64::from(FORMAT) {
        Ok(())
    } else {
        Err(Fault::Refused(format!(
            "it serves format {found} to standbys, and this madsweep knows only format {FORMAT}; run the same \
         release on both"
        )))
    }
}

fn naming(mark: Option<Mark>) -> [(&'static str, Option<String>); 2] {
    [
        ("after", mark.map(|mark| mark.started.to_string())),
        ("sweep", mark.map(|mark| mark.sweep.to_string())),
    ]
}

fn unwritable(dir: &Path, error: io::Error) -> Fault {
    Fault::Failed(format!("cannot write to {}: {error}", dir.display()))
}

fn prune(dir: &Path, wanted: &HashSet<PathBuf>) -> io::Result<()> {
    fs::read_dir(dir)?.try_for_each(|entry| match entry?.path() {
        path if path.is_dir() => prune(&path, wanted),
        path if wanted.contains(&path) => Ok(()),
        path => fs::remove_file(path),
    })
}
