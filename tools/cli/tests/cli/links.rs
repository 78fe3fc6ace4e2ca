//! The relative links of the README and the manual.

use std::fs;
use std::path::Path;

/// The lines that are not in a block of code.
fn prose(page: &Path) -> Vec<String> {
    let text =
        fs::read_to_string(page).unwrap_or_else(|error| panic!("{}: {error}", page.display()));
    text.split("\n```")
        .step_by(2)
        .flat_map(str::lines)
        .map(str::to_owned)
        .collect()
}

/// Whether a heading of `page` gets this anchor on GitHub.
fn has_anchor(page: &Path, anchor: &str) -> bool {
    prose(page)
        .iter()
        .filter(|line| line.starts_with('#'))
        .any(|line| {
            let words = line
                .trim_start_matches('#')
                .trim()
                .to_lowercase()
                .replace(' ', "-");
            words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "") == anchor
        })
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() {
        page.to_owned()
    } else {
        page.with_file_name(path)
    };
    target.exists() && (anchor.is_empty() || has_anchor(&target, anchor))
}

#[test]
fn every_relative_link_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let manual = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages = manual.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let mut links = Vec::new();
    for page in pages.chain([root.join("README.md")]) {
        let text = prose(&page).join("\n");
        let targets = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', ' ']).next());
        links.extend(
            targets
                .filter(|link| !link.contains(':'))
                .map(|link| (page.clone(), link.to_owned())),
        );
    }
    assert!(!links.is_empty());
    links.retain(|(page, link)| !leads_somewhere(page, link));
    assert!(links.is_empty(), "{links:#?}");
}
