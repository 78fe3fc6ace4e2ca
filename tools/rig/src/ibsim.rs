//! A private ibsim fabric, OpenSM, and libibumad programs under ibsim's preload.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use tempfile::TempDir;

use crate::{Process, wait_until};

/// A socket name of its own, and the means to run libibumad programs against whatever serves it.
pub struct Preload {
    directory: TempDir,
    sockname: String,
}

impl Default for Preload {
    fn default() -> Preload {
        let directory = TempDir::with_prefix("madsweep-").expect("a scratch directory");
        let sockname = directory
            .path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        Preload {
            directory,
            sockname,
        }
    }
}

impl Preload {
    pub fn sockname(&self) -> &str {
        &self.sockname
    }

    /// `program` attached to the first node, or to the one that its `SIM_HOST` is then set to.
    pub fn tool(&self, program: &str) -> Command {
        let mut command = self.command("ibsim-run");
        command.arg(program);
        command
    }

    /// Starts OpenSM with further lines of opensm.conf, and waits until the subnet is up.
    pub fn opensm(&self, conf: &str) -> OpenSm {
        let directory = TempDir::new_in(self.directory.path()).expect("a scratch directory");
        let path = |name: &str| directory.path().join(name);
        let mut text =
            "force_log_flush TRUE\nconsole off\nfsync_high_avail_files FALSE\n".to_owned();
        // Keeps it from reading this machine's own configuration.
        for file in [
            "log",
            "partition_config",
            "qos_policy",
            "prefix_routes",
            "per_module_logging",
        ] {
            text += &format!("{file}_file {}\n", path(file).display());
        }
        fs::write(path("conf"), format!("{text}{conf}\n"))
            .expect("the scratch directory is writable");

        let mut command = self.tool("opensm");
        command.arg("-F").arg(path("conf"));
        command.envs(["OSM_TMP_DIR", "OSM_CACHE_DIR"].map(|name| (name, directory.path())));
        let mut process =
            Process::spawn(log_to(&mut command, &path("output")).stdin(Stdio::null()));
        wait_for_text(&mut process, &path("log"), "SUBNET UP", &path("output"));
        OpenSm { process, directory }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // The preload writes an imitation of sysfs into the current directory.
        command
            .current_dir(&self.directory)
            .env("IBSIM_SOCKNAME", &self.sockname);
        for name in [
            "IBSIM_SERVER_NAME",
            "IBSIM_SERVER_PORT",
            "SIM_SET_ISSM",
            "SIM_HOST",
            "LD_PRELOAD",
        ] {
            command.env_remove(name);
        }
        command
    }
}

/// A running OpenSM, which is killed when dropped.
pub struct OpenSm {
    process: Process,
    directory: TempDir,
}

impl OpenSm {
    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// Its cache directory.
    pub fn cache(&self) -> &Path {
        self.directory.path()
    }

    /// Its log so far.
    pub fn log(&self) -> String {
        read(&self.directory.path().join("log"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct IbsimOptions {
    /// Further lines of opensm.conf.
    pub sm_conf: String,
    pub without_sm: bool,
}

/// ibsim and OpenSM on a topology file. Both are killed when this is dropped.
pub struct Ibsim {
    _opensm: Option<OpenSm>,
    /// With the number of console lines sent.
    ibsim: Mutex<(Process, u32)>,
    preload: Preload,
}

impl Ibsim {
    /// Returns once the subnet is up.
    pub fn start(topology: &Path) -> Ibsim {
        Ibsim::start_with(topology, IbsimOptions::default())
    }

    pub fn start_with(topology: &Path, options: IbsimOptions) -> Ibsim {
        let topology = topology
            .canonicalize()
            .unwrap_or_else(|error| panic!("{}: {error}", topology.display()));
        let preload = Preload::default();
        let mut command = preload.command("ibsim");
        command
            .arg("-s")
            .args(table_sizes(&read(&topology)))
            .arg(topology)
            .stdin(Stdio::piped());
        let process = Process::spawn(log_to(
            &mut command,
            &preload.directory.path().join("ibsim"),
        ));
        let mut rig = Ibsim {
            _opensm: None,
            ibsim: Mutex::new((process, 0)),
            preload,
        };
        // The console answers only once the sockets are bound.
        rig.console("");
        if !options.without_sm {
            rig._opensm = Some(rig.preload.opensm(&options.sm_conf));
        }
        rig
    }

    pub fn sockname(&self) -> &str {
        self.preload.sockname()
    }

    pub fn preload(&self) -> &Preload {
        &self.preload
    }

    /// See [`Preload::tool`].
    pub fn tool(&self, program: &str) -> Command {
        self.preload.tool(program)
    }

    /// Types a line at ibsim's console, waits until it is done, and gives ibsim's answer.
    pub fn console(&self, line: &str) -> String {
        assert!(line.len() <= 126, "ibsim would cut this line: {line}");
        let (process, count) = &mut *self.ibsim.lock().expect("no earlier line failed");
        *count += 1;
        let log = self.log();
        let mark = format!("# done {count}.");
        let start = fs::metadata(&log).map_or(0, |file| file.len() as usize);
        // If ibsim has ended, the wait says why.
        let _ = writeln!(process.0.stdin.as_ref().expect("a pipe"), "{line}\n{mark}");
        wait_for_text(process, &log, &mark, &log);
        let text = read(&log);
        text.get(start..)
            .and_then(|new| new.split(&mark).next())
            .unwrap_or_default()
            .to_owned()
    }

    fn log(&self) -> PathBuf {
        self.preload.directory.path().join("ibsim")
    }
}

/// The arguments that make ibsim's fixed tables hold a dump, never below its own defaults.
fn table_sizes(dump: &str) -> Vec<String> {
    let mut nodes = 1;
    let mut switches = 1;
    let mut ports = 1;
    for mut words in dump.lines().map(str::split_whitespace) {
        if let Some(kind @ ("Switch" | "Ca" | "Hca" | "Rt")) = words.next() {
            nodes += 1;
            switches += usize::from(kind == "Switch");
            ports += 1 + words
                .next()
                .and_then(|count| count.parse::<usize>().ok())
                .unwrap_or(0);
        }
    }
    let sizes = [
        ("N", nodes.max(2048)),
        ("S", switches.max(256)),
        ("P", ports.max(13_312)),
        ("L", 49_152),
    ];
    sizes.map(|(flag, size)| format!("-{flag}{size}")).into()
}

fn log_to<'a>(command: &'a mut Command, path: &Path) -> &'a mut Command {
    let file = File::create(path).expect("the scratch directory is writable");
    command
        .stderr(file.try_clone().expect("a spare descriptor"))
        .stdout(file)
}

fn wait_for_text(writer: &mut Process, file: &Path, text: &str, output: &Path) {
    wait_until(&format!("{} says {text:?}", file.display()), || {
        assert!(
            !writer.has_ended(),
            "the program ended before it said {text:?}:\n{}",
            read(output)
        );
        read(file).contains(text)
    });
}

/// Empty if the file is not there yet.
fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fat_tree_dump, output_of};

    #[test]
    #[ignore = "needs ibsim, opensm and infiniband-diags"]
    fn a_counter_set_at_the_console_shows_in_perfquery() {
        let directory = tempfile::tempdir().unwrap();
        let ibsim = Ibsim::start(&fat_tree_dump(4, directory.path()));
        ibsim.console(
            r#"PerformanceSet "S-0002c90300000110"[3] PortCounters.SymbolErrorCounter=1234"#,
        );
        let counters = output_of(ibsim.tool("perfquery").args(["17", "3"]));
        assert!(
            counters.contains("SymbolErrorCounter:..............1234"),
            "{counters}"
        );
    }
}
