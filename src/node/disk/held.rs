//! Files that have been deleted but are still open or mapped. No walk finds them, and kubelet charges them to nobody.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType};
use rustix::io::Errno;

use super::Wanted;
use super::layers::Layers;
use super::mounts::{Device, Mount, Mounts, parse_device};
use super::pace::{Pace, Spent};
use super::walk::{is_harmless, status};
use crate::model::{PodId, Space};
use crate::node::Root;
use crate::node::cgroups::{Processes, processes};

const DELETED: &[u8] = b" (deleted)";
/// Half of the room is kept for large files, so that one pod's many small ones hide nothing that matters.
const MAX_FILES: usize = 14_336;
const LARGE_BYTES: i64 = 1 << 20;

struct Holding {
    pod: PodId,
    bytes: i64,
    /// Set if the file was in the pod's own layer or volume.
    frees_on: Option<Device>,
    shared: bool,
}

/// The deleted files that all pods hold, by device and inode number.
#[derive(Default)]
pub struct Held(HashMap<(Device, u64), Holding>);

impl Held {
    /// What removing one pod frees. That leaves out a file that another pod holds too, and one from a host directory
    /// or a persistent volume, which any process on the node may hold.
    pub fn charges(&self) -> impl Iterator<Item = (&PodId, Device, Space)> {
        let alone = self.0.values().filter(|holding| !holding.shared);
        alone.filter_map(|holding| Some((&holding.pod, holding.frees_on?, Space { bytes: holding.bytes, inodes: 1 })))
    }
}

/// A look at one pod's processes.
pub struct Search<'a> {
    pub root: &'a Root,
    pub host_mounts: &'a Mounts,
    pub layers: &'a Layers,
    pub pod: &'a PodId,
    pub held: &'a mut Held,
}

impl Search<'_> {
    /// Whether it saw everything that a search can see.
    pub fn run(&mut self, cgroup: &Path, wanted: Wanted, pace: &mut Pace) -> bool {
        let Processes { pids, partial, .. } = processes(cgroup);
        let mut complete = !partial;
        let mut note = |result: io::Result<()>| complete &= unless_harmless(result).is_ok();
        // Mappings cost far more to list than descriptors, so they come second, and not at all for inodes alone.
        let passes = if wanted == Wanted::Both { 2 } else { 1 };
        for (pass, pid) in (0..passes).flat_map(|pass| pids.iter().map(move |pid| (pass, pid))) {
            if pace.check() == Spent::All {
                return false;
            }
            let mut process = Process { dir: self.root.join(format!("/proc/{pid}")), mounts: None };
            note(if pass == 0 { self.descriptors(&mut process, pace) } else { self.mappings(&mut process, pace) });
        }
        complete
    }

    fn descriptors(&mut self, process: &mut Process, pace: &mut Pace) -> io::Result<()> {
        let dir = File::open(process.dir.join("fd"))?;
        let mut outcome = Ok(());
        for entry in rustix::fs::Dir::read_from(&dir)? {
            in_time(pace)?;
            let entry = entry?;
            let number = OsStr::from_bytes(entry.file_name().to_bytes());
            let mut look = || {
                // Reading the link touches no filesystem. Following it does, so the mount is checked first.
                if deleted_path(rustix::fs::readlinkat(&dir, number, Vec::new())?.as_bytes()).is_none() {
                    return Ok(());
                }
                let id = process.mount_id_of(number)?;
                let mount = process.mounts()?.iter().find(|mount| Some(mount.id) == id);
                mount.map_or(Ok(()), |mount| self.record(dir.as_fd(), Path::new(number), mount))
            };
            if entry.file_type() == FileType::Symlink {
                outcome = outcome.and(unless_harmless(look()));
            }
        }
        outcome
    }

    fn mappings(&mut self, process: &mut Process, pace: &mut Pace) -> io::Result<()> {
        let mut outcome = Ok(());
        for line in BufReader::new(File::open(process.dir.join("maps"))?).split(b'\n') {
            in_time(pace)?;
            let line = line?;
            let Some(mapping) = Mapping::parse_deleted(&line) else { continue };
            let link = process.dir.join("map_files").join(&mapping.link_name);
            let Some(mount) = process.mounts()?.holding(mapping.path) else { continue };
            // Shared memory and inherited mappings have paths that only seem to be under this mount. Before Linux 6.8
            // a file in an overlay shows the device beneath.
            if mapping.device == mount.device || Some(mapping.device) == self.own_layer_device(mount) {
                outcome = outcome.and(unless_harmless(self.record(CWD, &link, mount)));
            }
        }
        outcome
    }

    fn record(&mut self, dir: BorrowedFd, link: &Path, mount: &Mount) -> io::Result<()> {
        if mount.remote {
            return Ok(());
        }
        let frees_on = self.own_layer_device(mount).or_else(|| self.is_own_volume(mount).then_some(mount.device));
        let found = status(dir, link, AtFlags::empty())?;
        // A file can have another name, be part of the image, or just be called "x (deleted)".
        let (inode, files) = (found.inode, &mut self.held.0);
        if found.kind != FileType::RegularFile || inode.links > 0 {
            return Ok(());
        }
        let room = if inode.bytes >= LARGE_BYTES { MAX_FILES } else { MAX_FILES / 2 };
        if let Some(holding) = files.get_mut(&(inode.device, inode.number)) {
            holding.shared |= holding.pod != *self.pod;
            holding.frees_on = holding.frees_on.or(frees_on);
        } else if files.len() < room {
            let holding = Holding { pod: self.pod.clone(), bytes: inode.bytes, frees_on, shared: false };
            files.insert((inode.device, inode.number), holding);
        } else if frees_on.is_some() {
            return Err(ErrorKind::OutOfMemory.into());
        }
        Ok(())
    }

    fn own_layer_device(&self, mount: &Mount) -> Option<Device> {
        let upper_dir = mount.upper_dir.as_ref()?;
        let (_, layer) = self.layers.of(self.pod).find(|(_, layer)| layer.upper_dir == *upper_dir)?;
        self.host_mounts.device_of(self.root, &layer.dir)
    }

    /// A bind mount of `<pod>/volumes/…` or `<container>/volumes/…`. A persistent volume shows its own source instead.
    fn is_own_volume(&self, mount: &Mount) -> bool {
        let is_own =
            |dir: &Path| dir.ends_with(&**self.pod) || self.layers.of(self.pod).any(|(id, _)| dir.ends_with(id));
        mount.source_dir.ancestors().any(|dir| dir.ends_with("volumes") && dir.parent().is_some_and(is_own))
    }
}

struct Process {
    dir: PathBuf,
    /// Read on first need: most processes hold no deleted file.
    mounts: Option<Mounts>,
}

impl Process {
    fn mounts(&mut self) -> io::Result<&Mounts> {
        let known = self.mounts.take();
        let mounts = known.map_or_else(|| Mounts::of_process(&self.dir), Ok)?;
        Ok(self.mounts.insert(mounts))
    }

    fn mount_id_of(&self, descriptor: &OsStr) -> io::Result<Option<u64>> {
        // The third line. A list of locks of any length can follow.
        let lines = BufReader::new(File::open(self.dir.join("fdinfo").join(descriptor))?).lines().take(3);
        Ok(lines.map_while(Result::ok).find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok()))
    }
}

struct Mapping<'a> {
    link_name: String,
    device: Device,
    path: &'a Path,
}

impl<'a> Mapping<'a> {
    /// `00400000-00452000 rw-s 00000000 08:02 173521      /data/file (deleted)`
    fn parse_deleted(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.ends_with(DELETED).then(|| line.splitn(6, |&byte| byte == b' '))?;
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let address = |hex| u64::from_str_radix(hex, 16).ok();
        Some(Self {
            link_name: format!("{:x}-{:x}", address(start)?, address(end)?),
            device: parse_device(fields.nth(2)?, 16)?,
            path: deleted_path(fields.nth(1)?.trim_ascii_start())?,
        })
    }
}

fn deleted_path(target: &[u8]) -> Option<&Path> {
    target.strip_suffix(DELETED).map(|path| Path::new(OsStr::from_bytes(path))).filter(|path| path.is_absolute())
}

fn in_time(pace: &mut Pace) -> io::Result<()> {
    if pace.step() == Spent::All { Err(ErrorKind::TimedOut.into()) } else { Ok(()) }
}

/// Processes exit and close files, and cgroups are removed, while they are read. A path that is too long to read is
/// so in every survey.
fn unless_harmless(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| match Errno::from_io_error(&error) {
        Some(Errno::SRCH | Errno::NODEV | Errno::INVAL | Errno::NAMETOOLONG) => Ok(()),
        Some(errno) if is_harmless(errno) => Ok(()),
        _ => Err(error),
    })
}
