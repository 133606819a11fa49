//! `--glob`

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};

use crate::fs::name_before_rotation;

#[derive(Clone, clap::Args)]
pub struct Globs {
    /// Take only the logs that match, or with ! before it leave them out: '*.log', 'nginx/*', '!debug*'
    #[arg(long = "glob", short = 'g', value_name = "GLOB", value_parser = Glob::parse)]
    globs: Vec<Glob>,
}

#[derive(Clone)]
struct Glob {
    matcher: GlobMatcher,
    excludes: bool,
}

impl Glob {
    fn parse(text: &str) -> Result<Glob, globset::Error> {
        let pattern = text.strip_prefix('!').unwrap_or(text).trim_end_matches('/');
        let pattern = format!("**/{}", pattern.trim_start_matches("./").trim_start_matches('/'));
        let matcher = GlobBuilder::new(&pattern).literal_separator(true).build()?.compile_matcher();
        Ok(Glob { matcher, excludes: text.starts_with('!') })
    }

    /// A rotated file also goes by its log's name, and any file by the directories that it is in. Of those, only
    /// the ones below `root` count, or a pattern could match everything by where the search starts.
    fn matches(&self, root: &Path, path: &Path) -> bool {
        let origin = path.file_name().and_then(|name| name_before_rotation(name.as_bytes()));
        let mut dirs = path.ancestors().skip(1).take_while(|dir| dir.starts_with(root) && *dir != root);
        self.matcher.is_match(path)
            || origin.is_some_and(|name| self.matcher.is_match(path.with_file_name(OsStr::from_bytes(&name))))
            || dirs.any(|dir| self.matcher.is_match(dir))
    }
}

impl Globs {
    pub fn admit_file(&self, root: &Path, path: &Path) -> bool {
        let mut including = self.globs.iter().filter(|glob| !glob.excludes).peekable();
        !self.exclude(root, path)
            && (including.peek().is_none() || including.any(|glob| glob.matches(root, path)))
    }

    pub fn exclude(&self, root: &Path, path: &Path) -> bool {
        self.globs.iter().any(|glob| glob.excludes && glob.matches(root, path))
    }
}
