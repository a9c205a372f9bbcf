//! The socket between a leader and a follower. A message is its length, and then postcard.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::crew::lost;

pub struct Line {
    socket: UnixStream,
    /// That of the node at the other end.
    pub name: String,
    speaking: Mutex<()>,
}

impl Line {
    pub fn new(socket: &UnixStream, name: &str) -> Result<Line> {
        Ok(Line { socket: socket.try_clone()?, name: name.to_owned(), speaking: Mutex::default() })
    }

    /// The other side may have gone, which `hear` will tell.
    pub fn say(&self, message: &impl Serialize) {
        let mut frame = vec![0; 8];
        let said = postcard::to_extend(message, &mut frame).map_err(drop).and_then(|()| {
            let (length, _turn) = (frame.len() as u64 - 8, self.speaking.lock());
            frame[..8].copy_from_slice(&length.to_le_bytes());
            (&self.socket).write_all(&frame).map_err(drop)
        });
        said.unwrap_or_else(|()| self.cut());
    }

    /// For one thread at a time.
    pub fn hear<T: DeserializeOwned>(&self) -> Result<T> {
        let (mut length, mut frame) = ([0; 8], Vec::new());
        (&self.socket).read_exact(&mut length).map_err(|_| lost(&self.name))?;
        let length = u64::from_le_bytes(length);
        frame.try_reserve_exact(length as usize)?;
        match (&self.socket).take(length).read_to_end(&mut frame) {
            Ok(read) if read as u64 == length => Ok(postcard::from_bytes(&frame)?),
            _ => Err(lost(&self.name)),
        }
    }

    pub fn expect_within(&self, patience: Duration) -> Result<()> {
        Ok(self.socket.set_read_timeout(Some(patience))?)
    }

    pub fn cut(&self) {
        _ = self.socket.shutdown(Shutdown::Both);
    }
}
