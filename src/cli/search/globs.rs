//! `--glob`

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};

use super::source::unrotated;

#[derive(Clone, clap::Args)]
pub struct Globs {
    /// Take only the logs that match, or with ! before it leave them out: '*.log', 'nginx/*', '!debug*'
    #[arg(long = "glob", short = 'g', alias = "include", value_name = "GLOB", value_parser = Glob::parse)]
    globs: Vec<Glob>,
    /// The same as --glob '!GLOB'
    #[arg(long, alias = "exclude-dir", value_name = "GLOB", value_parser = Glob::parse)]
    exclude: Vec<Glob>,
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
        let mut dirs = path.ancestors().skip(1).take_while(|dir| dir.starts_with(root) && *dir != root);
        self.matcher.is_match(path)
            || self.matcher.is_match(unrotated(path))
            || dirs.any(|dir| self.matcher.is_match(dir))
    }
}

impl Globs {
    pub fn is_empty(&self) -> bool {
        self.globs.is_empty() && self.exclude.is_empty()
    }

    pub fn include(&self, root: &Path, path: &Path) -> bool {
        let mut including = self.globs.iter().filter(|glob| !glob.excludes).peekable();
        including.peek().is_none() || including.any(|glob| glob.matches(root, path))
    }

    pub fn exclude(&self, root: &Path, path: &Path) -> bool {
        let mut excluding = self.globs.iter().filter(|glob| glob.excludes).chain(&self.exclude);
        excluding.any(|glob| glob.matches(root, path))
    }
}
