//! Walks a directory tree that a tenant controls, and may be changing.
//!
//! Every step is relative to an open directory, so no path grows with depth and no link is followed. A directory is
//! remembered only while it has subdirectories left to visit.

use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, ResolveFlags, SeekFrom, StatxAttributes, StatxFlags};
use rustix::io::{Errno, Result};

use super::Wanted;
use super::mounts::Device;
use super::pace::{Pace, Spent};
use super::tally::{Inode, Sum, Tally};
use crate::model::Space;

pub const BUFFER_BYTES: usize = 32 << 10;
/// Deeper directories are closed while they wait, and found again through `..`.
const MAX_OPEN: usize = 16;
const MAX_WAITING: usize = 16_384;
const MAX_NAME_BYTES: usize = 1 << 20;
/// A wide directory is listed in parts, with its subdirectories visited in between.
const NAME_BYTES_PER_PART: usize = 4 << 10;
/// Every tree gets this many steps, even after a huge one has used up the pod's time.
const FREE_STEPS: u32 = 256;

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct Status {
    pub inode: Inode,
    pub kind: FileType,
    is_mount: bool,
}

/// Asks no server and triggers no automount.
pub fn status(dir: BorrowedFd, name: impl rustix::path::Arg, flags: AtFlags) -> Result<Status> {
    let mask = StatxFlags::TYPE | StatxFlags::NLINK | StatxFlags::INO | StatxFlags::BLOCKS;
    let stat = rustix::fs::statx(dir, name, flags | AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT, mask)?;
    let kind = FileType::from_raw_mode(stat.stx_mode.into());
    let inode = Inode {
        device: rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor),
        number: stat.stx_ino,
        bytes: stat.stx_blocks.cast_signed().saturating_mul(512),
        links: if kind == FileType::Directory { 1 } else { stat.stx_nlink },
    };
    Ok(Status { inode, kind, is_mount: stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) })
}

/// Fails for a mount, which can be newer than the mount table that the survey read.
fn inode_of(dir: &OwnedFd) -> Result<Inode> {
    let found = status(dir.as_fd(), c"", AtFlags::EMPTY_PATH)?;
    if found.is_mount { Err(Errno::XDEV) } else { Ok(found.inode) }
}

/// Adds a tree to the tally, and returns its sum and the part of that which is the top directory itself.
/// `fenced` lists paths under the top, such as mount points, that are not so much as looked at.
pub fn walk(
    top: &Path,
    fenced: &[PathBuf],
    wanted: Wanted,
    tally: &mut Tally,
    pace: &mut Pace,
    buffer: &mut [MaybeUninit<u8>],
) -> (Sum, Space) {
    let opened = rustix::fs::openat(CWD, top, DIRECTORY, Mode::empty()).and_then(|dir| Ok((inode_of(&dir)?, dir)));
    let (inode, dir) = match opened {
        Ok(opened) => opened,
        Err(error) => return (Sum { partial: !is_harmless(error), ..Sum::default() }, Space::default()),
    };
    tally.add(inode);
    let (names, waiting) = (Vec::new(), Vec::new());
    let mut walk = Walk { fenced, wanted, tally, pace, device: inode.device, names, waiting, steps: 0, partial: false };
    let finished = walk.run(dir, buffer).is_some();
    let partial = walk.partial || !finished;
    (Sum { partial, ..tally.finish_tree() }, Space { bytes: inode.bytes, inodes: 1 })
}

/// It has gone, has been replaced by something else, is a mount, or is closed to every survey alike.
pub fn is_harmless(error: Errno) -> bool {
    matches!(
        error,
        Errno::NOENT | Errno::NOTDIR | Errno::STALE | Errno::LOOP | Errno::XDEV | Errno::ACCESS | Errno::PERM
    )
}

/// How far the visit to one directory has come.
struct Visit {
    depth: u64,
    /// Where its subdirectories start in [`Walk::names`].
    names_from: usize,
    /// Where its listing goes on, until the end has been read.
    unread: Option<u64>,
    /// Kept only on the way to something that is fenced.
    path: Option<Box<Path>>,
}

enum WayBack {
    Open(OwnedFd),
    Climb { inode: u64 },
}

struct Walk<'a, 'p> {
    fenced: &'a [PathBuf],
    wanted: Wanted,
    tally: &'a mut Tally,
    pace: &'a mut Pace<'p>,
    device: Device,
    /// A stack of subdirectories to visit, each ended by a NUL.
    names: Vec<u8>,
    waiting: Vec<(Visit, WayBack)>,
    steps: u32,
    partial: bool,
}

impl Walk<'_, '_> {
    /// Like the methods below, it returns `None` when the time is up.
    fn run(&mut self, mut dir: OwnedFd, buffer: &mut [MaybeUninit<u8>]) -> Option<()> {
        let path = (!self.fenced.is_empty()).then(|| Path::new("").into());
        let mut visit = Visit { depth: 0, names_from: 0, unread: Some(0), path };
        loop {
            self.step()?;
            if self.names.len() > visit.names_from {
                (dir, visit) = self.descend(dir, visit);
            } else if visit.unread.is_some() {
                self.list(&dir, &mut visit, buffer)?;
            } else if let Some((parent, way_back)) = self.waiting.pop() {
                let reopened = match way_back {
                    WayBack::Open(open) => Some(open),
                    WayBack::Climb { inode } => self.climb(dir.as_fd(), visit.depth - parent.depth, inode, &parent),
                };
                match reopened {
                    Some(reopened) => (dir, visit) = (reopened, parent),
                    None => self.abandon_closed(&parent),
                }
            } else {
                return Some(());
            }
        }
    }

    /// Whether there is still time to size files. Counting them is several times faster, so it goes on for longer.
    fn step(&mut self) -> Option<bool> {
        self.steps = self.steps.saturating_add(1);
        let spent = self.pace.step();
        let free = self.steps <= FREE_STEPS;
        (free || spent != Spent::All).then_some(free || spent == Spent::Little)
    }

    fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        result.inspect_err(|&error| self.partial |= !is_harmless(error)).ok()
    }

    fn list(&mut self, dir: &OwnedFd, visit: &mut Visit, buffer: &mut [MaybeUninit<u8>]) -> Option<()> {
        let mut entries = RawDir::new(dir, buffer);
        visit.unread = None;
        while let Some(entry) = entries.next().and_then(|entry| self.check(entry)) {
            let (name, position) = (entry.file_name(), entry.next_entry_cookie());
            let is_fenced = |path: &Path| self.fenced.contains(&path.join(OsStr::from_bytes(name.to_bytes())));
            if name != c"." && name != c".." && !visit.path.as_deref().is_some_and(is_fenced) {
                let has_time = self.step()?;
                if self.add(dir, name, entry.ino(), entry.file_type(), has_time) == Some(FileType::Directory) {
                    self.push_name(name);
                }
            }
            if entries.is_buffer_empty() && self.names.len() - visit.names_from >= NAME_BYTES_PER_PART {
                visit.unread = Some(position);
                break;
            }
        }
        Some(())
    }

    fn add(&mut self, dir: &OwnedFd, name: &CStr, number: u64, kind: FileType, has_time: bool) -> Option<FileType> {
        let sized = self.wanted == Wanted::Both;
        self.partial |= sized && !has_time;
        if !(sized && has_time) && kind != FileType::Unknown {
            self.tally.count(self.device, number);
            return Some(kind);
        }
        let found = self.check(status(dir.as_fd(), name, AtFlags::SYMLINK_NOFOLLOW))?;
        (found.inode.device == self.device && !found.is_mount).then(|| {
            self.tally.add(found.inode);
            found.kind
        })
    }

    fn push_name(&mut self, name: &CStr) {
        let name = name.to_bytes_with_nul();
        if self.names.len() + name.len() <= MAX_NAME_BYTES {
            self.names.extend_from_slice(name);
        } else {
            self.partial = true;
        }
    }

    /// Enters the last subdirectory on the stack, or stays if that fails.
    fn descend(&mut self, dir: OwnedFd, visit: Visit) -> (OwnedFd, Visit) {
        let end = self.names.len() - 1;
        let start = self.names[..end].iter().rposition(|&byte| byte == 0).map_or(0, |nul| nul + 1);
        let name = OsStr::from_bytes(&self.names[start..end]);
        let leads_to_fence = |path: &PathBuf| self.fenced.iter().any(|fenced| fenced.starts_with(path));
        let path = visit.path.as_ref().map(|path| path.join(name)).filter(leads_to_fence).map(Into::into);
        let opened = self.open(dir.as_fd(), name);
        self.names.truncate(start);
        let Some(child) = self.check(opened) else { return (dir, visit) };

        let depth = visit.depth + 1;
        if start > visit.names_from || visit.unread.is_some() {
            if self.waiting.len() < MAX_OPEN {
                self.waiting.push((visit, WayBack::Open(dir)));
            } else if let (true, Ok(inode)) = (self.waiting.len() < MAX_WAITING, inode_of(&dir)) {
                self.waiting.push((visit, WayBack::Climb { inode: inode.number }));
            } else {
                self.partial = true;
                return (dir, visit);
            }
        }
        (child, Visit { depth, names_from: start, unread: Some(0), path })
    }

    /// The fence stops at the mounts that were there when the survey began. This stops at newer ones too.
    fn open(&self, dir: BorrowedFd, name: &OsStr) -> Result<OwnedFd> {
        match rustix::fs::openat2(dir, name, DIRECTORY, Mode::empty(), ResolveFlags::NO_XDEV) {
            // Before Linux 5.6, or under a seccomp filter that does not know the call.
            Err(Errno::NOSYS | Errno::PERM) => {
                let found = status(dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
                if found.inode.device != self.device || found.is_mount {
                    return Err(Errno::XDEV);
                }
                rustix::fs::openat(dir, name, DIRECTORY, Mode::empty())
            }
            opened => opened,
        }
    }

    /// Fails if directories were moved meanwhile, so that `..` leads somewhere else.
    fn climb(&mut self, from: BorrowedFd, levels: u64, inode: u64, to: &Visit) -> Option<OwnedFd> {
        let up = OsStr::new("..");
        let mut dir = self.open(from, up).ok()?;
        for _ in 1..levels {
            self.step()?;
            dir = self.open(dir.as_fd(), up).ok()?;
        }
        if let Some(position) = to.unread {
            rustix::fs::seek(&dir, SeekFrom::Start(position)).ok()?;
        }
        (inode_of(&dir).ok()?.number == inode).then_some(dir)
    }

    /// With no way back to one closed directory, there is none to those above it.
    fn abandon_closed(&mut self, lost: &Visit) {
        self.partial = true;
        self.names.truncate(self.waiting.get(MAX_OPEN).map_or(lost.names_from, |(visit, _)| visit.names_from));
        self.waiting.truncate(MAX_OPEN);
    }
}
