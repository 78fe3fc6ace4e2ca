//! `madsweep generate`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, anyhow};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;

/// Where each shell looks, below a `share` directory.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "madsweep"),
    (Shell::Zsh, "zsh/site-functions", "_madsweep"),
    (Shell::Fish, "fish/vendor_completions.d", "madsweep.fish"),
];

#[derive(clap::Args)]
pub struct Args {
    /// A `share` directory, such as /usr/local/share; it is made if need be
    dir: PathBuf,
}

pub fn run(Args { dir }: Args) -> Result<()> {
    write(&dir).map_err(|error| {
        anyhow!(
            "cannot write to {}: {error}; choose another directory",
            dir.display()
        )
    })
}

fn write(share: &Path) -> io::Result<()> {
    let made = |folder: &str| fs::create_dir_all(share.join(folder)).map(|()| share.join(folder));
    clap_mangen::generate_to(Cli::command(), made("man/man1")?)?;
    for (shell, folder, file) in COMPLETIONS {
        // Straight into a file, a failed write would panic.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "madsweep", &mut script);
        fs::write(made(folder)?.join(file), script)?;
    }
    Ok(())
}
