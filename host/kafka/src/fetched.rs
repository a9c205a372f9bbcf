//! librdkafka's call for many fetched messages at once, which rdkafka lacks. Each single poll reads the clock.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::bindings as native;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;

use crate::cluster::Reading;
use crate::offsets::Name;

const MOST: usize = 256;

/// Where partitions' messages and errors arrive. Those of the client as a whole stay with the consumer.
pub struct Queue {
    queue: NonNull<native::rd_kafka_queue_t>,
    /// Taken from the queue and not yet asked for, last first.
    taken: Vec<*mut native::rd_kafka_message_t>,
    consumer: Arc<Reading>,
}

// SAFETY: librdkafka's queues and messages belong to no thread.
unsafe impl Send for Queue {}

/// It must be dropped before its queue.
pub struct Message(pub(crate) NonNull<native::rd_kafka_message_t>);

impl Queue {
    pub fn new(consumer: Arc<Reading>) -> Result<Queue> {
        // SAFETY: the consumer is alive for as long as the queue.
        let queue = NonNull::new(unsafe { native::rd_kafka_queue_new(consumer.client().native_ptr()) });
        Ok(Queue { queue: queue.context("cannot make a queue")?, taken: Vec::with_capacity(MOST), consumer })
    }

    /// It must come before the partition is assigned.
    pub fn attract(&self, (topic, number): &Name) -> Result<()> {
        let (client, name) = (self.consumer.client().native_ptr(), CString::new(topic.as_bytes())?);
        // SAFETY: the partition keeps its queue, and the forwarding, once this handle has gone.
        unsafe {
            let own = NonNull::new(native::rd_kafka_queue_get_partition(client, name.as_ptr(), *number));
            let own = own.with_context(|| format!("cannot read the topic `{topic}`"))?.as_ptr();
            native::rd_kafka_queue_forward(own, self.queue.as_ptr());
            native::rd_kafka_queue_destroy(own);
        }
        Ok(())
    }

    /// Whether the consumer's position is that of the last message asked for.
    pub fn is_in_step(&self) -> bool {
        self.taken.is_empty()
    }

    #[inline]
    pub fn next(&mut self, wait: Duration) -> Option<Message> {
        if self.taken.is_empty() {
            // It waits until it has all that was asked for.
            let most = if wait.is_zero() { MOST } else { 1 };
            // SAFETY: there is room for `MOST`, and it has written as many as it says.
            unsafe {
                let (queue, room) = (self.queue.as_ptr(), self.taken.as_mut_ptr());
                let count = native::rd_kafka_consume_batch_queue(queue, wait.as_millis() as i32, room, most);
                self.taken.set_len(count.max(0).cast_unsigned());
            }
            self.taken.reverse();
        }
        self.taken.pop().and_then(NonNull::new).map(Message)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.taken.drain(..).filter_map(NonNull::new).map(Message).for_each(drop);
        // SAFETY: nothing uses it after this.
        unsafe { native::rd_kafka_queue_destroy(self.queue.as_ptr()) }
    }
}

/// # Safety
/// Unless `start` is null, the bytes must live for `'a`.
unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
}

// SAFETY, throughout: the message is alive, and all that it points to lives as long.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Message {
    #[inline]
    fn fields(&self) -> &native::rd_kafka_message_t {
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub fn error(&self) -> Option<KafkaError> {
        let code = self.fields().err;
        (code != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| KafkaError::MessageConsumption(code.into()))
    }

    /// Empty for some errors.
    #[inline]
    pub fn topic(&self) -> &[u8] {
        let name = |topic: NonNull<_>| unsafe { CStr::from_ptr(native::rd_kafka_topic_name(topic.as_ptr())) };
        NonNull::new(self.fields().rkt).map_or(&[], |topic| name(topic).to_bytes())
    }

    #[inline]
    pub fn partition(&self) -> i32 {
        self.fields().partition
    }

    #[inline]
    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    #[inline]
    pub fn payload(&self) -> Option<&[u8]> {
        unsafe { bytes(self.fields().payload, self.fields().len) }
    }

    pub fn key(&self) -> Option<&[u8]> {
        unsafe { bytes(self.fields().key, self.fields().key_len) }
    }

    pub fn timestamp(&self) -> Option<i64> {
        Some(unsafe { native::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) }).filter(|it| *it != -1)
    }

    pub fn headers(&self) -> impl Iterator<Item = (Cow<'_, str>, Option<&[u8]>)> {
        // Without headers, it stays null.
        let mut list = ptr::null_mut();
        unsafe { native::rd_kafka_message_headers(self.0.as_ptr(), &raw mut list) };
        (0..).take_while(move |_| !list.is_null()).map_while(move |index| unsafe {
            let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
            let found = native::rd_kafka_header_get_all(list, index, &raw mut name, &raw mut value, &raw mut size);
            (found as i32 == 0).then(|| (CStr::from_ptr(name).to_string_lossy(), bytes(value, size)))
        })
    }
}

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: nothing uses it after this.
        unsafe { native::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
