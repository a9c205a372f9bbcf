import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.UUID;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.serialization.SerializationSchema;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.KafkaSourceBuilder;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonGenerator;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.async.ByteArrayFeeder;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.util.ByteArrayBuilder;
import org.apache.flink.util.function.SerializableSupplier;

/**
 * Kafka sources and sinks for JSON, with one streaming parser or generator for each subtask. For a live job, sources
 * never end and sinks are at-least-once. Otherwise sources are bounded and sinks exactly-once.
 */
record Kafka(String brokers, Map<String, String> topics, boolean live) {
    <T> KafkaSource<T> source(String name, SerializableSupplier<T> create, Io.FieldReader<T> fields) {
        KafkaSourceBuilder<T> builder = KafkaSource.builder();
        return (live ? builder : builder.setBounded(OffsetsInitializer.latest()))
                .setBootstrapServers(brokers)
                .setTopics(topics.get(name))
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setValueOnlyDeserializer(new Decoder<>(create, fields))
                .setProperty("isolation.level", "read_committed")
                .setProperty("max.poll.records", "10000")
                .setProperty("max.partition.fetch.bytes", "4194304")
                .setProperty("receive.buffer.bytes", "-1")
                .setProperty("fetch.max.wait.ms", "100")
                .setProperty("register.consumer.metrics", "false")
                .setProperty("enable.metrics.push", "false")
                .build();
    }

    <T> KafkaSink<T> sink(String name, Io.FieldWriter<T> fields) {
        return KafkaSink.<T>builder()
                .setBootstrapServers(brokers)
                .setRecordSerializer(KafkaRecordSerializationSchema.<T>builder()
                        .setTopic(topics.get(name))
                        .setValueSerializationSchema(new Encoder<>(fields))
                        .build())
                .setDeliveryGuarantee(live ? DeliveryGuarantee.AT_LEAST_ONCE : DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(UUID.randomUUID().toString())
                .setTransactionNamingStrategy(TransactionNamingStrategy.POOLING)
                .setProperty("transaction.timeout.ms", "600000") // the broker allows 15 minutes
                .setProperty("compression.type", "none")
                .setProperty("batch.size", live ? "65536" : "524288")
                .setProperty("linger.ms", live ? "1" : "50")
                .setProperty("send.buffer.bytes", "-1")
                .setProperty("retry.backoff.ms", "10")
                .setProperty("register.producer.metrics", "false")
                .setProperty("enable.metrics.push", "false")
                .build();
    }

    /** Feeds every message to one parser, which is cheaper than making a parser for each. */
    private static final class Decoder<T> extends AbstractDeserializationSchema<T> {
        private final SerializableSupplier<T> create;
        private final Io.FieldReader<T> fields;
        private transient JsonParser parser;

        @SuppressWarnings("unchecked")
        Decoder(SerializableSupplier<T> create, Io.FieldReader<T> fields) {
            super((Class<T>) create.get().getClass());
            this.create = create;
            this.fields = fields;
        }

        @Override
        public void open(InitializationContext context) throws IOException {
            parser = Io.JSON.createNonBlockingByteArrayParser();
        }

        @Override
        public T deserialize(byte[] message) throws IOException {
            ((ByteArrayFeeder) parser.getNonBlockingInputFeeder()).feedInput(message, 0, message.length);
            parser.nextToken();
            return Io.object(parser, create.get(), fields);
        }
    }

    private static final class Encoder<T> implements SerializationSchema<T> {
        private final Io.FieldWriter<T> fields;
        private transient ByteArrayBuilder bytes;
        private transient JsonGenerator json;

        Encoder(Io.FieldWriter<T> fields) {
            this.fields = fields;
        }

        @Override
        public void open(InitializationContext context) throws IOException {
            bytes = new ByteArrayBuilder();
            json = Io.JSON.createGenerator(bytes).setRootValueSeparator(null);
        }

        @Override
        public byte[] serialize(T record) {
            try {
                bytes.reset();
                json.writeStartObject();
                fields.write(record, json);
                json.writeEndObject();
                json.flush();
                return bytes.toByteArray();
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
    }
}
