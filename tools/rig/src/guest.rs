//! A qemu guest in which programs reach the simulator through the kernel's own ib_umad.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::output_of;

const TIME_LIMIT: &str = "600s";

/// A guest that is yet to boot. It has busybox, and one adapter, `test0`.
///
/// Its script can run `hca pull`, `hca plug`, `hca down` and `hca up`, which return once the kernel
/// knows. `hca stats` prints `name value` lines about what the fabric was asked since the last time.
/// `hca gids` prints each class and LID that was sent a request, with the GUID in its GRH.
/// After `hca qp1`, the devices with an odd LID answer QP1 whoever asks. The files in
/// `/sys/module/testhca/parameters` make the adapter refuse writes, require a GRH and more.
pub struct Guest {
    directory: TempDir,
    receive_queue: u32,
    icount: bool,
}

impl Guest {
    /// `spec` is `fat-tree:K`, `opa-fat-tree:K`, or the name of a dump or scenario given to [`Guest::file`].
    pub fn new(spec: &str) -> Guest {
        let directory = TempDir::with_prefix("madsweep-guest-").expect("a scratch directory");
        let guest = Guest {
            directory,
            receive_queue: 512,
            icount: false,
        };
        guest.write("rig/spec", spec.as_bytes());
        guest
    }

    /// A guest on the fabric that a scenario's text describes.
    pub fn with_scenario(toml: &str) -> Guest {
        Guest::new("scenario.toml").file("scenario.toml", toml)
    }

    /// Sets ib_core's `recv_queue_size`.
    pub fn receive_queue(self, size: u32) -> Guest {
        Guest {
            receive_queue: size,
            ..self
        }
    }

    /// Makes the guest's clock count instructions, a nanosecond each, and skip idle time.
    pub fn icount(self) -> Guest {
        Guest {
            icount: true,
            ..self
        }
    }

    /// Adds a file. A relative path starts at the script's directory.
    pub fn file(self, path: &str, contents: impl AsRef<[u8]>) -> Guest {
        self.write(Path::new("/work").join(path), contents.as_ref());
        self
    }

    /// Puts a program, given by its path or found on ours, on the script's PATH with its libraries.
    pub fn program(self, program: impl AsRef<Path>) -> Guest {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates =
            std::env::split_paths(&search).map(|directory| directory.join(&program));
        let path = candidates.find(|path| path.is_file());
        let path =
            path.unwrap_or_else(|| panic!("{} is not installed", program.as_ref().display()));
        self.copy(
            &path,
            Path::new("usr/bin").join(path.file_name().unwrap_or_default()),
        );
        self.copy_libraries(&path);
        self
    }

    /// Adds the system's libibverbs, and the provider that drives the test adapter. No program links them.
    pub fn libibverbs(self) -> Guest {
        let providers = "/usr/lib/x86_64-linux-gnu/libibverbs";
        let files = fs::read_dir(providers).expect("ibverbs-providers is installed");
        let mut paths = files.flatten().map(|file| file.path());
        let provider = paths.find(|path| path.to_string_lossy().contains("librxe-"));
        let provider = provider.expect("there is an rxe provider");
        self.copy(&provider, &provider);
        self.copy_libraries(&provider);
        self.file("/etc/libibverbs.d/rxe.driver", "driver rxe\n")
    }

    fn copy_libraries(&self, program: &Path) {
        // ldd fails on a static program, which needs nothing.
        let libraries = Command::new("ldd")
            .arg(program)
            .output()
            .expect("ldd runs")
            .stdout;
        for library in String::from_utf8_lossy(&libraries).split_whitespace() {
            if library.starts_with('/') {
                self.copy(Path::new(library), library);
            }
        }
    }

    /// Boots, runs `script` under `sh -e`, and gives its standard output.
    ///
    /// # Panics
    /// If the script fails or the kernel complains, with the script's trace and standard error.
    #[track_caller]
    pub fn run(self, script: &str) -> String {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("guest");
        let kernel = PathBuf::from(output_of(&mut Command::new(sources.join("build"))).trim_end());
        for module in ["ib_core.ko", "ib_umad.ko", "ib_uverbs.ko", "testhca.ko"] {
            self.copy(&kernel.join(module), Path::new("rig").join(module));
        }
        self.copy(&sources.join("init"), "init");
        self.copy(Path::new("/bin/busybox"), "bin/busybox");
        self.write("rig/script", script.as_bytes());
        let guest = self.program(server());
        let pack = "cd root && find . | cpio --quiet --create --format newc >../initramfs";
        output_of(
            Command::new("sh")
                .args(["-c", pack])
                .current_dir(&guest.directory),
        );

        let boot = guest.qemu(&kernel).output().expect("timeout runs");
        let read = |name| fs::read(guest.directory.path().join(name)).unwrap_or_default();
        let [console, output, qemu] = [read("console"), read("output"), boot.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        match output
            .strip_suffix("\n0")
            .filter(|_| !console.contains("Call Trace:"))
        {
            Some(output) => output.to_owned(),
            None => panic!(
                "the guest failed; qemu ended with {}:\n{qemu}{console}{output}",
                boot.status
            ),
        }
    }

    fn qemu(&self, kernel: &Path) -> Command {
        let mut command = Command::new("timeout");
        command.args([
            "--foreground",
            TIME_LIMIT,
            "qemu-system-x86_64",
            "-accel",
            "tcg",
            "-m",
            "1024",
        ]);
        command.args([
            "-nodefaults",
            "-display",
            "none",
            "-no-reboot",
            "-initrd",
            "initramfs",
        ]);
        command.args(["-serial", "file:console", "-serial", "file:output"]);
        command.arg("-kernel").arg(kernel.join("vmlinux"));
        // On a loaded host the timer check fails, and the self-tests only take time.
        let options = "console=ttyS0 loglevel=5 panic=-1 no_timer_check cryptomgr.notests";
        command.args([
            "-append",
            &format!("{options} receive_queue={}", self.receive_queue),
        ]);
        if self.icount {
            command.args(["-icount", "shift=0,sleep=off"]);
        }
        command.current_dir(&self.directory).stdin(Stdio::null());
        command
    }

    fn copy(&self, from: &Path, to: impl AsRef<Path>) {
        self.write(
            to,
            &fs::read(from).unwrap_or_else(|error| panic!("{}: {error}", from.display())),
        );
    }

    fn write(&self, path: impl AsRef<Path>, contents: &[u8]) {
        let relative = path.as_ref().strip_prefix("/").unwrap_or(path.as_ref());
        let path = self.directory.path().join("root").join(relative);
        fs::create_dir_all(path.parent().unwrap_or(&path))
            .and_then(|()| fs::write(&path, contents))
            .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o755)))
            .expect("the scratch directory is writable");
    }
}

/// The `hca` example of the running program's profile. `cargo test --workspace` builds it.
fn server() -> PathBuf {
    let program = std::env::current_exe().expect("the program has a path");
    let mut candidates = program
        .ancestors()
        .skip(1)
        .take(2)
        .map(|directory| directory.join("examples/hca"));
    let found = candidates.find(|path| path.is_file());
    found.expect("the guest's server is not built; run `cargo build -p madsweep-rig --example hca`")
}

#[cfg(test)]
mod tests;
