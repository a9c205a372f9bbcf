import static org.apache.flink.runtime.state.KeyGroupRangeAssignment.assignKeyToParallelOperator;

import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.stream.LongStream;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonGenerator;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.async.ByteArrayFeeder;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.util.ByteArrayBuilder;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.functions.source.legacy.SourceFunction;

/** Counts each key's events with the least delay, between two topics or two named pipes. */
@SuppressWarnings("deprecation")
public final class Counter {
    /** key, value, count */
    public static final class Event extends Tuple3<Long, Long, Long> {
        public Event() {
            super(0L, 0L, 0L);
        }

        /** A mark follows each read of the pipe, so that a sink writes once for the read and waits for no timer. */
        boolean isMark() {
            return f0 < 0;
        }
    }

    private static final int KEY_GROUPS = 128;

    private static final Io.FieldReader<Event> READ = (event, field, value) -> {
        switch (field) {
            case "key" -> event.f0 = value.getLongValue();
            case "value" -> event.f1 = value.getLongValue();
        }
    };

    private static final Io.FieldWriter<Event> WRITE = (event, json) -> {
        json.writeNumberField("key", event.f0);
        json.writeNumberField("value", event.f1);
        json.writeNumberField("count", event.f2);
        json.writeNumberField("version", 1);
    };

    static void build(Io io) throws IOException {
        io.env().setMaxParallelism(KEY_GROUPS);
        if (io.kafka().topics().isEmpty()) {
            PipeSource source = new PipeSource(io.dir() + "/events.pipe", io.env().getParallelism());
            count(io, io.env().addSource(source)).sinkTo(new PipeSink(io.dir() + "/out.pipe"));
        } else {
            io.write(count(io, io.stream("events.jsonl", Event::new, READ)), "out", WRITE);
        }
    }

    private static DataStream<Event> count(Io io, DataStream<Event> events) {
        return io.keyBy(events, event -> event.f0, Types.LONG).map(new Count()).uid("counts");
    }

    private static final class Count extends RichMapFunction<Event, Event> {
        private transient ValueState<Long> count;

        @Override
        public void open(OpenContext context) {
            count = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Types.LONG));
        }

        @Override
        public Event map(Event event) throws IOException {
            Long before = count.value();
            event.f2 = before == null ? 1 : before + 1;
            count.update(event.f2);
            return event;
        }
    }

    /** The older kind of source may block in a read, so no second thread has to hand records over. */
    private record PipeSource(String path, int subtasks) implements SourceFunction<Event> {
        @Override
        public void run(SourceContext<Event> context) throws IOException {
            Event[] marks = new Event[subtasks];
            for (int subtask = 0; subtask < subtasks; subtask++) {
                marks[subtask] = mark(subtask);
            }
            JsonParser parser = Io.JSON.createNonBlockingByteArrayParser();
            byte[] bytes = new byte[1 << 16];
            try (InputStream pipe = new FileInputStream(path)) {
                for (int held = 0, read; (read = pipe.read(bytes, held, bytes.length - held)) > 0; ) {
                    held += read;
                    int whole = held;
                    while (whole > 0 && bytes[whole - 1] != '\n') {
                        whole--;
                    }
                    ((ByteArrayFeeder) parser.getNonBlockingInputFeeder()).feedInput(bytes, 0, whole);
                    synchronized (context.getCheckpointLock()) {
                        while (parser.nextToken().isStructStart()) {
                            context.collect(Io.object(parser, new Event(), READ));
                        }
                        for (Event mark : marks) {
                            context.collect(mark);
                        }
                    }
                    held -= whole;
                    System.arraycopy(bytes, whole, bytes, 0, held);
                }
            }
        }

        private Event mark(int subtask) {
            Event mark = new Event();
            mark.f0 = LongStream.iterate(-1, key -> key - 1)
                    .filter(key -> assignKeyToParallelOperator(key, KEY_GROUPS, subtasks) == subtask)
                    .findFirst()
                    .orElseThrow();
            return mark;
        }

        @Override
        public void cancel() {}
    }

    private record PipeSink(String path) implements Sink<Event> {
        @Override
        public SinkWriter<Event> createWriter(WriterInitContext context) throws IOException {
            OutputStream pipe = new FileOutputStream(path);
            ByteArrayBuilder lines = new ByteArrayBuilder(1 << 16);
            JsonGenerator json = Io.JSON.createGenerator(lines).setRootValueSeparator(null);
            return new SinkWriter<>() {
                @Override
                public void write(Event event, Context context) throws IOException {
                    if (event.isMark()) {
                        flush(false);
                        return;
                    }
                    json.writeStartObject();
                    WRITE.write(event, json);
                    json.writeEndObject();
                    json.writeRaw('\n');
                }

                @Override
                public void flush(boolean endOfInput) throws IOException {
                    json.flush();
                    // The subtasks share the pipe, and a long write is not atomic.
                    synchronized (PipeSink.class) {
                        pipe.write(lines.toByteArray());
                    }
                    lines.reset();
                }

                @Override
                public void close() throws IOException {
                    pipe.close();
                }
            };
        }
    }
}
