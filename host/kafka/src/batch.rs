//! librdkafka's call for many messages at once, which rdkafka lacks. It reads the clock and takes locks less often.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::{mem, ptr};

use rdkafka::bindings::{
    rd_kafka_message_t, rd_kafka_msg_partitioner_murmur2, rd_kafka_produce_batch, rd_kafka_topic_destroy,
    rd_kafka_topic_new,
};
use rdkafka::producer::{BaseProducer, Producer};
use rdkafka::types::RDKafkaRespErr;

use crate::cluster::Troubles;

const COPY: i32 = 2;

/// Queues keys and values, which can have no headers. Returns the indexes of those that were not taken.
pub fn queue<'a>(
    producer: &BaseProducer<Troubles>,
    topic: &str,
    partition: i32,
    messages: impl Iterator<Item = (Option<&'a [u8]>, &'a [u8])>,
) -> Vec<usize> {
    let native = |(key, value): (Option<&[u8]>, &[u8])| rd_kafka_message_t {
        payload: value.as_ptr().cast_mut().cast(),
        len: value.len(),
        key: key.map_or(ptr::null(), <[u8]>::as_ptr).cast_mut().cast(),
        key_len: key.map_or(0, <[u8]>::len),
        err: RDKafkaRespErr::RD_KAFKA_RESP_ERR__FAIL,
        // SAFETY: the rest are numbers and pointers.
        ..unsafe { mem::zeroed() }
    };
    let (mut messages, name): (Vec<_>, _) = (messages.map(native).collect(), CString::new(topic).unwrap_or_default());
    // SAFETY: the producer is alive, and the keys and values are only read, and only during the call.
    unsafe {
        let topic = rd_kafka_topic_new(producer.client().native_ptr(), name.as_ptr(), ptr::null_mut());
        if !topic.is_null() {
            rd_kafka_produce_batch(topic, partition, COPY, messages.as_mut_ptr(), messages.len() as i32);
            rd_kafka_topic_destroy(topic);
        }
    }
    (0..messages.len()).filter(|index| messages[*index].err != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).collect()
}

/// The same as the Java client's.
pub fn partition_of(key: &[u8], partitions: i32) -> i32 {
    // SAFETY: it reads the key, and none of the null pointers.
    unsafe {
        let none = ptr::null_mut();
        rd_kafka_msg_partitioner_murmur2(ptr::null(), key.as_ptr().cast(), key.len(), partitions, none, none)
    }
}
