//! Mount tables. They say what is mounted where without touching it, so a dead server cannot hang the reader.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Bound;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::node::Root;

/// A filesystem's device number. The mount table's is preferred, since `stat` gives each btrfs subvolume its own.
pub type Device = u64;

/// Reads `8:1`, or `fe:01` with radix 16.
pub fn parse_device(text: &[u8], radix: u32) -> Option<Device> {
    let (major, minor) = str::from_utf8(text).ok()?.split_once(':')?;
    Some(rustix::fs::makedev(u32::from_str_radix(major, radix).ok()?, u32::from_str_radix(minor, radix).ok()?))
}

/// A directory by its place on its filesystem, which is the same through every mount.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub device: Device,
    pub dir: PathBuf,
}

impl Source {
    pub fn holds(&self, other: &Self) -> bool {
        self.device == other.device && other.dir.starts_with(&self.dir)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub id: u64,
    pub device: Device,
    /// The directory of the filesystem that is mounted here: `/`, unless this is a bind mount.
    pub source_dir: PathBuf,
    pub point: PathBuf,
    pub read_only: bool,
    /// A server or a process answers for it, and may never answer.
    pub remote: bool,
    /// An overlay's writable directory.
    pub upper_dir: Option<PathBuf>,
}

impl Mount {
    /// One line of `mountinfo`, which need not be UTF-8.
    fn parse(line: &[u8]) -> Option<Self> {
        const REMOTE: [&str; 12] =
            ["nfs", "fuse", "cifs", "smb", "ceph", "9p", "virtiofs", "lustre", "gpfs", "beegfs", "afs", "autofs"];
        let mut fields = line.split(|&byte| byte == b' ');
        let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let device = parse_device(fields.nth(1)?, 10)?;
        let (source_dir, point) = (unescape(fields.next()?), unescape(fields.next()?));
        let read_only = fields.next()?.starts_with(b"ro");
        fields.find(|field| field == b"-")?;
        let kind = fields.next()?;
        let options = fields.nth(1).filter(|_| kind == b"overlay").unwrap_or_default();
        let upper_dir = options.split(|&byte| byte == b',').find_map(|option| option.strip_prefix(b"upperdir="));
        let remote = REMOTE.iter().any(|prefix| kind.starts_with(prefix.as_bytes()));
        Some(Self { id, device, source_dir, point, read_only, remote, upper_dir: upper_dir.map(unescape) })
    }

    pub fn source(&self) -> Source {
        Source { device: self.device, dir: self.source_dir.clone() }
    }

    /// Whether it is where kubelet mounts a local PersistentVolume for a pod.
    pub fn is_local_volume(&self) -> bool {
        self.point.parent().is_some_and(|dir| dir.ends_with("volumes/kubernetes.io~local-volume"))
    }

    /// The id of the Kubernetes container or sandbox whose root containerd mounted here.
    pub fn containerd_id(&self) -> Option<&str> {
        let bundle = self.point.parent().filter(|_| self.point.ends_with("rootfs"))?;
        bundle.parent()?.ends_with("k8s.io").then_some(bundle.file_name()?.to_str()?)
    }
}

/// The kernel writes a space as `\040`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut plain = Vec::with_capacity(field.len());
    while let [first, rest @ ..] = field {
        let digits = rest.get(..3).filter(|_| *first == b'\\');
        let escaped = digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        plain.push(escaped.unwrap_or(*first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(plain).into()
}

/// By mount point. Of several on one point, the last is the visible one.
#[derive(Debug, Default)]
pub struct Mounts(BTreeMap<Vec<u8>, Mount>);

impl Mounts {
    /// Empty if it cannot be read.
    pub fn of_host(root: &Root) -> Self {
        Self::read(&root.join("/proc/1/mountinfo"), u64::MAX).unwrap_or_default()
    }

    /// `dir` is the process's in `/proc`. A tenant can make its own table long.
    pub fn of_process(dir: &Path) -> io::Result<Self> {
        Self::read(&dir.join("mountinfo"), 256 << 10)
    }

    pub fn read(mountinfo: &Path, max_bytes: u64) -> io::Result<Self> {
        let mut mounts = BTreeMap::new();
        for line in BufReader::new(File::open(mountinfo)?.take(max_bytes)).split(b'\n') {
            mounts.extend(Mount::parse(&line?).map(|mount| (mount.point.as_os_str().as_bytes().to_vec(), mount)));
        }
        Ok(Self(mounts))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mount> {
        self.0.values()
    }

    pub fn at(&self, point: &Path) -> Option<&Mount> {
        self.0.get(point.as_os_str().as_bytes())
    }

    pub fn holding(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|point| self.at(point))
    }

    pub fn source_of(&self, path: &Path) -> Option<Source> {
        let mount = self.holding(path)?;
        Some(Source { device: mount.device, dir: mount.source_dir.join(path.strip_prefix(&mount.point).ok()?) })
    }

    /// The shortest path that leads to it.
    pub fn path_of(&self, source: &Source) -> Option<PathBuf> {
        let mounts = self.iter().filter(|mount| mount.device == source.device);
        let paths = mounts.filter_map(|mount| Some(mount.point.join(source.dir.strip_prefix(&mount.source_dir).ok()?)));
        paths.filter(|path| self.source_of(path).as_ref() == Some(source)).min_by_key(|path| path.components().count())
    }

    /// The mount points strictly below a directory, relative to it.
    pub fn below(&self, dir: &Path) -> Vec<PathBuf> {
        let prefix = dir.join("");
        let prefix = prefix.as_os_str().as_bytes();
        let after = self.0.range::<[u8], _>((Bound::Excluded(prefix), Bound::Unbounded));
        after.map_while(|(_, mount)| Some(mount.point.strip_prefix(dir).ok()?.to_owned())).collect()
    }

    pub fn device_of(&self, root: &Root, path: &Path) -> Option<Device> {
        let listed = self.holding(path).map(|mount| mount.device);
        listed.or_else(|| Some(root.join(path).symlink_metadata().ok()?.dev()))
    }
}
