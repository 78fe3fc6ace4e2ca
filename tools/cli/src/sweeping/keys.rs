//! The flags that give a subnet's keys, and reading the files that they name.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use agent::keys::{Given, Keys, cache};
use anyhow::{Result, anyhow, ensure};
use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};

use crate::text;

/// How often a running agent looks whether the files have changed.
const WATCH_PERIOD: Duration = Duration::from_millis(500);

/// Parses a key with the function that it holds. Unlike clap's own errors, its error does not quote the value.
#[derive(Clone)]
pub struct Secret(pub fn(&str) -> Option<u64>);

impl TypedValueParser for Secret {
    type Value = u64;

    fn parse_ref(
        &self,
        _: &Command,
        flag: Option<&Arg>,
        value: &OsStr,
    ) -> Result<u64, clap::Error> {
        value.to_str().and_then(self.0).ok_or_else(|| {
            let name = flag.and_then(Arg::get_long).unwrap_or("key");
            let problem = format!("--{name} takes a 64-bit number: decimal, or hex after 0x\n");
            clap::Error::raw(ErrorKind::ValueValidation, problem)
        })
    }
}

#[derive(Clone, Default, clap::Args)]
pub struct KeyArgs {
    /// The subnet's M_Key. Others can see a command line, so prefer the config or --opensm-cache
    #[arg(long, value_name = "KEY", value_parser = Secret(cache::number))]
    pub m_key: Option<u64>,
    /// OpenSM's cache directory, usually /var/cache/opensm, which gives each port's M_Key
    #[arg(long, value_name = "DIR")]
    pub opensm_cache: Option<PathBuf>,
    /// OpenSM's file of M_Keys by port GUID. Its file `neighbors` is read too, if it lies beside it
    #[arg(long, value_name = "FILE")]
    pub guid2mkey: Option<PathBuf>,
    /// The SA's key, for --discover sa. Others can see a command line, so prefer the config
    #[arg(long, value_name = "KEY", value_parser = Secret(cache::number))]
    pub sa_key: Option<u64>,
    /// The VS_Key of NVIDIA's devices. Others can see a command line, so prefer the config or --guid2vskey
    #[arg(long, value_name = "KEY", value_parser = Secret(cache::number))]
    pub vs_key: Option<u64>,
    /// The subnet manager's file of VS_Keys by port GUID [default: the one in --opensm-cache, if it has one]
    #[arg(long, value_name = "FILE")]
    pub guid2vskey: Option<PathBuf>,
}

impl KeyArgs {
    /// The paths of `guid2mkey` and `neighbors`, if the user has given either.
    fn files(&self) -> Option<[PathBuf; 2]> {
        let folder = self
            .opensm_cache
            .as_deref()
            .or(self.guid2mkey.as_deref().and_then(Path::parent))?;
        let m_keys = self
            .guid2mkey
            .clone()
            .unwrap_or_else(|| folder.join("guid2mkey"));
        Some([m_keys, folder.join("neighbors")])
    }

    /// A subnet manager that gives out no VS_Keys has no such file, or an empty one.
    fn vs_key_file(&self) -> Option<PathBuf> {
        let cached = || {
            let file = self.opensm_cache.as_ref()?.join("guid2vskey");
            file.metadata()
                .is_ok_and(|file| file.len() > 0)
                .then_some(file)
        };
        self.guid2vskey.clone().or_else(cached)
    }

    pub fn read(&self) -> Result<Given> {
        let mut given = Given {
            subnet: self.m_key,
            sa: self.sa_key,
            vs: self.vs_key,
            ..Given::default()
        };
        if let Some(file) = self.vs_key_file() {
            given.vs_by_port = read(&file, "the VS_Key file", "keys", cache::vs_keys)?;
        }
        let Some([m_keys, neighbors]) = self.files() else {
            return Ok(given);
        };
        given.by_port = read(&m_keys, "the M_Key file", "keys", cache::m_keys)?;
        if self.opensm_cache.is_some() || neighbors.exists() {
            given.neighbors = Some(read(
                &neighbors,
                "the neighbors file",
                "links",
                cache::neighbors,
            )?);
        }
        Ok(given)
    }

    /// As [`KeyArgs::read`], with what it takes to find the key for a LID. Directed routes need no such file.
    pub fn read_with_lids(&self) -> Result<Given> {
        let mut given = self.read()?;
        let file = self
            .opensm_cache
            .as_ref()
            .map(|folder| folder.join("guid2lid"));
        if let Some(file) = file.filter(|file| file.exists()) {
            given.lids = read(&file, "the LID file", "LIDs", cache::lids)?;
        }
        Ok(given)
    }

    /// When each of the key files was last changed.
    fn modified(&self) -> Vec<Option<SystemTime>> {
        let files = self.files().into_iter().flatten().chain(self.vs_key_file());
        files
            .map(|path| path.metadata().and_then(|file| file.modified()).ok())
            .collect()
    }
}

/// `what` names the file in an error, and `entries` its lines.
fn read<K, V>(
    path: &Path,
    what: &str,
    entries: &str,
    parse: fn(&str) -> Result<HashMap<K, V>, String>,
) -> Result<HashMap<K, V>> {
    let shown = path.display();
    let found = parse(&text::read(path, what)?).map_err(|problem| anyhow!("{shown}, {problem}"))?;
    ensure!(
        !found.is_empty(),
        "{what} {shown} has no {entries}; copy the subnet manager's again"
    );
    Ok(found)
}

/// Keeps a running agent's keys current. The subnet manager rewrites its cache when a node is added or
/// replaced, and until that is read the node is not swept, or is sent its predecessor's key.
#[derive(Clone)]
pub struct KeyWatch {
    keys: Keys,
    args: Arc<Mutex<KeyArgs>>,
}

impl KeyWatch {
    pub fn start(args: &KeyArgs, keys: &Keys) -> Result<KeyWatch> {
        let watch = KeyWatch {
            keys: keys.clone(),
            args: Arc::new(Mutex::new(args.clone())),
        };
        let ours = watch.clone();
        std::thread::Builder::new()
            .name("keys".into())
            .spawn(move || ours.follow_files())?;
        Ok(watch)
    }

    /// Reads the keys that `args` names, and watches their files from now on. After an error the old
    /// keys stay.
    pub fn reload(&self, args: &KeyArgs) -> Result<()> {
        let mut current = self.args.lock().unwrap_or_else(PoisonError::into_inner);
        self.keys.replace(args.read()?);
        *current = args.clone();
        Ok(())
    }

    fn follow_files(&self) {
        // The first check always reads the files, which may have changed since the agent started.
        let mut seen = Vec::new();
        loop {
            std::thread::sleep(WATCH_PERIOD);
            let args = self.args.lock().unwrap_or_else(PoisonError::into_inner);
            let modified = args.modified();
            if modified == seen {
                continue;
            }
            seen = modified;
            match args.read() {
                Ok(given) => self.keys.replace(given),
                Err(error) => {
                    tracing::warn!("keeping the old keys: {}", text::safe(&error.to_string()))
                }
            }
        }
    }
}
