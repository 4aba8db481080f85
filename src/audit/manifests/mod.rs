//! Fills an inventory from files.

mod objects;
mod tree;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use self::objects::Objects;
use self::tree::{Chart, Tree};
use super::Inventory;
use crate::config::stream::{self, Unrendered};

/// Ends a command that renders manifests.
const PIPE: &str = "| evictguard audit -f -";

/// Reads files, directories and `-`, which is standard input.
pub fn read(paths: &[PathBuf], inventory: &mut Inventory) -> Result<()> {
    for path in paths {
        let unjudged_before = inventory.unjudged.len();
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        let objects =
            if path == "-" { read_source(std::io::stdin(), &name, inventory)? } else { read_tree(path, inventory)? };
        // A failed `helm template` before the pipe must not pass for a clean audit.
        match inventory.unjudged.get(unjudged_before) {
            _ if objects > 0 => {}
            Some(why) => bail!("{why}"),
            None => bail!("{name} holds no Kubernetes object"),
        }
    }
    Ok(())
}

/// Like the one below, it returns how many objects it found.
fn read_tree(path: &Path, inventory: &mut Inventory) -> Result<usize> {
    let (Tree { files, charts, templates }, mut objects) = (Tree::of(path)?, 0);
    for file in &files {
        let name = file.display().to_string();
        match read_source(File::open(file).with_context(|| format!("cannot read {name}"))?, &name, inventory) {
            Err(error) if error.is::<Unrendered>() && file != path => inventory.unjudged.push(error.to_string()),
            result => objects += result?,
        }
    }
    inventory
        .unjudged
        .extend(templates.iter().map(|it| format!("{} is a template; audit what it renders", it.display())));
    for Chart { directory, may_make_pods } in charts {
        let advice =
            format!("{} is a Helm chart; render it: helm template {} {PIPE}", directory.display(), quoted(&directory));
        if may_make_pods || objects == 0 { &mut inventory.unjudged } else { &mut inventory.notes }.push(advice);
    }
    Ok(objects)
}

fn read_source(source: impl Read + Send, name: &str, inventory: &mut Inventory) -> Result<usize> {
    let mut objects = Objects::new(inventory, name);
    stream::read(source, name, |part| objects.take(part))?;
    Ok(objects.count)
}

fn quoted(path: &Path) -> String {
    super::patch::quote(&path.to_string_lossy())
}
