use std::io;
use std::path::{Path, PathBuf};

/// Why a simulated fabric cannot be set up.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot read {}: {cause}; a simulated fabric is fat-tree:K, opa-fat-tree:K, rail-tree:RxGxH, \
         dragonfly:A, torus:XxYxZ, a file from ibnetdiscover, an ibdiagnet2.db_csv or a scenario .toml",
        path.display()
    )]
    Read { path: PathBuf, cause: io::Error },
    #[error("{spec}: {problem}")]
    Spec { spec: String, problem: String },
    #[error("{file}, line {line}: {problem}")]
    Line {
        file: String,
        line: usize,
        problem: String,
    },
}

/// A mistake in a text whose file name the parser does not know.
#[derive(Debug)]
pub(crate) struct Mistake {
    pub line: Option<usize>,
    pub problem: String,
}

impl Mistake {
    pub fn at(line: usize, problem: impl Into<String>) -> Mistake {
        Mistake {
            line: Some(line),
            problem: problem.into(),
        }
    }

    pub fn anywhere(problem: impl Into<String>) -> Mistake {
        Mistake {
            line: None,
            problem: problem.into(),
        }
    }

    pub fn in_file(self, file: &Path) -> Error {
        let file = file.display().to_string();
        let problem = self.problem;
        match self.line {
            Some(line) => Error::Line {
                file,
                line,
                problem,
            },
            None => Error::Spec {
                spec: file,
                problem,
            },
        }
    }
}
