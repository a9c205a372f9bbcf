//! The latest of something, for those who read it or follow it.

use std::collections::VecDeque;

use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};

pub struct Journal<T> {
    kept: Mutex<VecDeque<T>>,
    most: usize,
    followers: broadcast::Sender<T>,
}

/// One who is too slow misses some.
pub fn follow<T: Clone>(receiver: broadcast::Receiver<T>) -> impl Stream<Item = T> {
    stream::unfold(receiver, async |mut receiver| {
        loop {
            match receiver.recv().await {
                Ok(item) => return Some((item, receiver)),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    })
}

impl<T: Clone> Journal<T> {
    pub fn new(most: usize) -> Journal<T> {
        Journal { kept: Mutex::default(), most, followers: broadcast::Sender::new(most) }
    }

    pub fn add(&self, item: T) {
        let mut kept = self.kept.lock();
        if kept.len() == self.most {
            kept.pop_front();
        }
        kept.push_back(item.clone());
        _ = self.followers.send(item);
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<T> {
        self.kept.lock().iter().cloned().collect()
    }

    /// What is kept, and then what comes.
    pub fn follow(&self) -> impl Stream<Item = T> + use<T> {
        let kept = self.kept.lock();
        stream::iter(kept.clone()).chain(follow(self.followers.subscribe()))
    }
}
