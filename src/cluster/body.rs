//! An answer read piece by piece, so that memory follows the largest object and not the length of a list.

use std::time::Duration;

use http_body_util::BodyExt;
use serde::de::IgnoredAny;

use super::request::PATIENCE;
use super::{Cluster, Failure};

/// etcd takes objects of 1.5 MiB, and JSON can make several times that of them.
const MAX_OBJECT_MIB: usize = 16;
/// A value that is cut off is scanned again, so lists are read well ahead.
const READ_AHEAD_BYTES: usize = 64 << 10;

pub(super) struct Body<'a> {
    cluster: &'a Cluster,
    source: kube::client::Body,
    buffer: Vec<u8>,
    /// How much of the buffer has been handed out.
    taken: usize,
}

impl<'a> Body<'a> {
    pub fn new(cluster: &'a Cluster, source: kube::client::Body) -> Self {
        Self { cluster, source, buffer: Vec::new(), taken: 0 }
    }

    pub async fn whole(mut self) -> Result<Vec<u8>, Failure> {
        while self.fill(PATIENCE).await? {}
        Ok(self.buffer)
    }

    /// The next complete line, or none at the end.
    pub async fn line(&mut self, patience: Duration) -> Result<Option<&[u8]>, Failure> {
        let mut searched = 0;
        loop {
            if let Some(at) = self.rest()[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(Some(self.take(searched + at + 1)));
            }
            searched = self.rest().len();
            if !self.fill(patience).await? {
                return Ok(None);
            }
        }
    }

    /// Takes `mark` if it is the next thing other than white space.
    pub async fn skip(&mut self, mark: u8) -> Result<bool, Failure> {
        loop {
            self.taken = self.buffer.len() - self.rest().trim_ascii_start().len();
            if let Some(&next) = self.rest().first() {
                self.taken += usize::from(next == mark);
                return Ok(next == mark);
            }
            if !self.fill(PATIENCE).await? {
                return Err(Failure::garbled("the answer ends early"));
            }
        }
    }

    /// The text of the next JSON value.
    pub async fn value(&mut self) -> Result<&[u8], Failure> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(self.rest()).into_iter::<IgnoredAny>();
            match values.next() {
                Some(Ok(_)) => {
                    let length = values.byte_offset();
                    return Ok(self.take(length));
                }
                Some(Err(error)) if !error.is_eof() => return Err(Failure::garbled(error)),
                _ => {}
            }
            let had = self.rest().len();
            while self.rest().len() < had + had.max(READ_AHEAD_BYTES) && self.fill(PATIENCE).await? {}
            if self.rest().len() == had {
                return Err(Failure::garbled("the answer ends early"));
            }
        }
    }

    fn rest(&self) -> &[u8] {
        &self.buffer[self.taken..]
    }

    fn take(&mut self, length: usize) -> &[u8] {
        self.taken += length;
        &self.buffer[self.taken - length..self.taken]
    }

    /// Reads some more. False at the end.
    async fn fill(&mut self, patience: Duration) -> Result<bool, Failure> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        if self.buffer.is_empty() {
            // One huge object must not cost a watch its size for ever.
            self.buffer.shrink_to(READ_AHEAD_BYTES);
        } else if self.buffer.len() > MAX_OBJECT_MIB << 20 {
            return Err(Failure::garbled(format_args!("an object is larger than {MAX_OBJECT_MIB} MiB")));
        }
        let cluster = self.cluster;
        let frame = async { self.source.frame().await.transpose().map_err(|error| cluster.broken(error)) };
        let Some(frame) = cluster.within(patience, frame).await? else { return Ok(false) };
        if let Some(data) = frame.data_ref() {
            self.buffer.extend_from_slice(data);
        }
        Ok(true)
    }
}
