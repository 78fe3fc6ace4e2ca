//! The program's own help, which lists the commands by task.

use std::fmt::Write;

use clap::Command;
use clap::builder::StyledStr;

const TASKS: [(&str, &[&str]); 6] = [
    ("Get started and sweep", &["demo", "doctor", "run"]),
    ("Look at the fabric", &["top", "web", "report"]),
    (
        "Find and handle faults",
        &["diagnose", "health", "phy", "offenders", "silence", "close"],
    ),
    (
        "Ask about traffic, jobs and cabling",
        &["pa", "history", "jobs", "topology", "inventory"],
    ),
    (
        "Send single queries, as infiniband-diags does",
        &["discover", "smp", "sa", "pma", "acm"],
    ),
    ("Maintain and test", &["store", "sim", "generate"]),
];

pub fn by_task(program: Command) -> Command {
    let heading = *program.get_styles().get_header();
    let literal = *program.get_styles().get_literal();
    let mut template = StyledStr::from("{about-with-newline}\n{usage-heading} {usage}\n");
    for (task, names) in TASKS {
        _ = write!(template, "\n{heading}{task}:{heading:#}\n");
        for name in names {
            let about = program.find_subcommand(name).and_then(Command::get_about);
            let about = about.expect("each of these is a command");
            _ = writeln!(template, "  {literal}{name:10}{literal:#} {about}");
        }
    }
    _ = write!(
        template,
        "\n{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    );
    program.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn each_command_is_under_one_task() {
        let program = crate::Cli::command();
        let mut commands = Vec::from_iter(program.get_subcommands().map(|of| of.get_name()));
        let mut listed = super::TASKS.map(|(_, names)| names).concat();
        commands.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, commands);
    }
}
