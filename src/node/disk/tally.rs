//! Adds up one pod's files, each inode once, in bounded memory.

use std::collections::HashMap;

use super::mounts::Device;
use crate::model::Space;

/// Sized to fill a hash table's allocation: about 1 MiB for each of the two.
const MAX_LINKED: usize = 28_672;
const MAX_NUMBER_WORDS: usize = 57_344;

#[derive(Clone, Copy, Debug)]
pub struct Inode {
    pub device: Device,
    pub number: u64,
    pub bytes: i64,
    /// How many names it has. 1 for a directory.
    pub links: u32,
}

/// The sum of one tree.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    /// Everything that has a name in the tree.
    pub present: Space,
    /// Without what also has a name outside the pod.
    pub freed: Space,
    /// The walk was cut short.
    pub partial: bool,
}

struct Linked {
    names_seen: u32,
    last_tree: u32,
}

#[derive(Default)]
pub struct Tally {
    /// Files of which some names are still to be seen.
    linked: HashMap<(Device, u64), Linked>,
    /// A sparse bitmap of this tree's inode numbers. Filesystems hand them out in runs.
    numbers: HashMap<u64, u64>,
    tree: u32,
    /// This tree has more linked files than fit. That comes out the same in every survey.
    is_overflowing: bool,
    sum: Sum,
}

impl Tally {
    pub fn add(&mut self, inode: Inode) {
        let space = Space { bytes: inode.bytes, inodes: 1 };
        let key = (inode.device, inode.number);
        if inode.links <= 1 {
            self.credit(space, space);
        } else if let Some(linked) = self.linked.get_mut(&key) {
            linked.names_seen += 1;
            let first_here = std::mem::replace(&mut linked.last_tree, self.tree) != self.tree;
            let last = linked.names_seen >= inode.links;
            if last {
                self.linked.remove(&key);
            }
            let only_if = |condition| if condition { space } else { Space::default() };
            self.credit(only_if(first_here), only_if(last));
        } else if self.linked.len() < MAX_LINKED && !self.is_overflowing {
            self.linked.insert(key, Linked { names_seen: 1, last_tree: self.tree });
            self.credit(space, Space::default());
        } else {
            // No room to match names up. Shares still add up to the file if all its names are here.
            let first = self.is_new(inode.number);
            let share = Space { bytes: inode.bytes / i64::from(inode.links), inodes: first.into() };
            self.credit(if first { space } else { Space::default() }, share);
            self.is_overflowing = true;
        }
    }

    /// Counts a directory entry of which only the inode number is known.
    pub fn count(&mut self, device: Device, number: u64) {
        if !self.linked.contains_key(&(device, number)) && self.is_new(number) {
            let one = Space { bytes: 0, inodes: 1 };
            self.credit(one, one);
        }
    }

    pub fn finish_tree(&mut self) -> Sum {
        self.tree += 1;
        self.is_overflowing = false;
        self.numbers.clear();
        std::mem::take(&mut self.sum)
    }

    fn credit(&mut self, present: Space, freed: Space) {
        self.sum.present = self.sum.present + present;
        self.sum.freed = self.sum.freed + freed;
    }

    /// Once the bitmap is full, a number outside it is taken to be new: most files have one name.
    fn is_new(&mut self, number: u64) -> bool {
        let (index, bit) = (number / 64, 1 << (number % 64));
        if let Some(word) = self.numbers.get_mut(&index) {
            return std::mem::replace(word, *word | bit) & bit == 0;
        }
        if self.numbers.len() < MAX_NUMBER_WORDS {
            self.numbers.insert(index, bit);
        }
        true
    }
}
