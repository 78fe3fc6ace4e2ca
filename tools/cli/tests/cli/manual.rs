//! The man pages, the completions and the manual.

use crate::common;

use std::fs;
use std::process::Command;

use common::{fails, madsweep, succeeds};

/// The commands that the help of `command` lists.
fn subcommands(command: &[&str]) -> Vec<String> {
    let help = succeeds(madsweep(command).arg("-h"));
    let listed = help
        .lines()
        .skip_while(|line| !["Commands:", "Get started and sweep:"].contains(line))
        .take_while(|line| !["Options:", "Arguments:"].contains(line));
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names
        .filter(|name| !["", "help"].contains(name))
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_command_has_a_man_page_completions_and_a_place_in_the_manual() {
    let share = tempfile::tempdir().unwrap();
    succeeds(madsweep(["generate"]).arg(share.path()));
    let read = |path: &str| fs::read_to_string(share.path().join(path)).expect(path);
    let bash = "bash-completion/completions/madsweep";
    let scripts = [
        bash,
        "zsh/site-functions/_madsweep",
        "fish/vendor_completions.d/madsweep.fish",
    ]
    .map(read);
    assert!(subcommands(&[]).len() > 20);
    for command in subcommands(&[]) {
        assert!(
            read(&format!("man/man1/madsweep-{command}.1")).contains(".SH OPTIONS"),
            "{command}"
        );
        for inner in subcommands(&[&command]) {
            read(&format!("man/man1/madsweep-{command}-{inner}.1"));
        }
        assert!(
            scripts.iter().all(|script| script.contains(&command)),
            "{command}"
        );
        assert!(
            include_str!("../../../../docs/commands.md").contains(&format!("`{command}")),
            "{command}"
        );
    }
    assert!(read("man/man1/madsweep-run.1").contains(r"\-\-node\-name\-map"));

    let complete = "source $0; COMP_WORDS=(madsweep run --smp-r) COMP_CWORD=2; _madsweep madsweep --smp-r run; echo $COMPREPLY";
    assert_eq!(
        succeeds(
            Command::new("bash")
                .args(["-c", complete])
                .arg(share.path().join(bash))
        ),
        "--smp-rate\n"
    );
    assert!(
        fails(&mut madsweep(["generate", "/dev/null/share"]), 1)
            .contains("cannot write to /dev/null/share")
    );
}
