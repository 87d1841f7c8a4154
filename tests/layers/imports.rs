//! Every path that a crate's sources name, read from their tokens so that macros count too.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use walkdir::WalkDir;

/// The segments of a path, from the crate's root.
pub type Segments = Vec<String>;

pub struct Import {
    pub file: PathBuf,
    /// The module that names the path.
    pub module: Segments,
    /// It ends in `*` for a glob.
    pub path: Segments,
}

pub struct Sources {
    pub modules: BTreeSet<Segments>,
    pub imports: Vec<Import>,
}

impl Sources {
    /// Reads the `src` folder of a library.
    pub fn read(folder: &Path) -> Self {
        let files = (WalkDir::new(folder).sort_by_file_name().into_iter())
            .map(|entry| entry.unwrap().into_path())
            .filter(|file| file.extension().is_some_and(|ending| ending == "rs"));
        let files = Vec::from_iter(files.map(|file| file.strip_prefix(folder).unwrap().to_owned()));
        let mut sources = Self {
            modules: files.iter().map(|file| module_of(file)).collect(),
            imports: Vec::new(),
        };
        for file in &files {
            let tokens = fs::read_to_string(folder.join(file)).unwrap().parse();
            sources.scan(file, &module_of(file), tokens.unwrap());
        }
        sources
    }

    fn scan(&mut self, file: &Path, module: &[String], tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = match (first, after) {
                (
                    TokenTree::Ident(word),
                    [TokenTree::Ident(name), TokenTree::Group(body), after @ ..],
                ) if word == "mod" => {
                    self.scan(file, &[module, &[name.to_string()]].concat(), body.stream());
                    after
                }
                // The path in `pub(in crate::verbs)` is no import.
                (TokenTree::Ident(word), [TokenTree::Group(scope), after @ ..])
                    if word == "pub" && scope.delimiter() == Delimiter::Parenthesis =>
                {
                    after
                }
                (TokenTree::Ident(_), _) if after_separator(after).is_some() => {
                    let (paths, after) = parse_paths(rest);
                    let inside = paths.iter().filter_map(|path| self.absolute(module, path));
                    let imports = Vec::from_iter(inside.map(|path| Import {
                        file: file.to_owned(),
                        module: module.to_owned(),
                        path,
                    }));
                    self.imports.extend(imports);
                    after
                }
                (TokenTree::Group(group), _) => {
                    self.scan(file, module, group.stream());
                    after
                }
                _ => after,
            };
        }
    }

    /// `None` for a path that starts at another crate, or at a name that an import has brought in.
    fn absolute(&self, module: &[String], path: &[String]) -> Option<Segments> {
        match path[0].as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([module, &path[1..]].concat()),
            "super" => {
                let steps = path
                    .iter()
                    .take_while(|segment| *segment == "super")
                    .count();
                Some([&module[..module.len() - steps], &path[steps..]].concat())
            }
            _ => (self.modules.contains(&[module, &path[..1]].concat()))
                .then(|| [module, path].concat()),
        }
    }
}

fn module_of(file: &Path) -> Segments {
    let path = file.with_extension("");
    let segments = path.iter().map(|segment| segment.to_str().unwrap());
    (segments
        .filter(|&segment| !matches!(segment, "lib" | "mod"))
        .map(String::from))
    .collect()
}

/// What follows `::`, if the tokens start with that.
fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let is_colon = |token: &_| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':');
    match tokens {
        [first, second, rest @ ..] if is_colon(first) && is_colon(second) => Some(rest),
        _ => None,
    }
}

/// The paths of the tree that the tokens start with, such as `a::{b, c::*}`, and the tokens after it.
fn parse_paths(tokens: &[TokenTree]) -> (Vec<Segments>, &[TokenTree]) {
    match tokens {
        [TokenTree::Ident(name), rest @ ..] => {
            let (tails, rest) = after_separator(rest).map_or((vec![vec![]], rest), parse_paths);
            let paths = tails
                .into_iter()
                .map(|tail| [vec![name.to_string()], tail].concat());
            (paths.collect(), rest)
        }
        [TokenTree::Punct(mark), rest @ ..] if mark.as_char() == '*' => {
            (vec![vec!["*".into()]], rest)
        }
        [TokenTree::Group(group), rest @ ..] if group.delimiter() == Delimiter::Brace => {
            let inner = Vec::from_iter(group.stream());
            let is_comma =
                |token: &_| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ',');
            let branches = inner.split(is_comma).filter(|branch| !branch.is_empty());
            (
                branches.flat_map(|branch| parse_paths(branch).0).collect(),
                rest,
            )
        }
        _ => (vec![vec![]], tokens),
    }
}
