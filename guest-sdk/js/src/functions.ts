// The kinds of function. The host may replace an instance at any time, and call a method again after undoing its
// effects, so what must last belongs in state.

import { type Handler, Kind, call } from "./call";
import { BroadcastContext, Context, KeyedContext, type Timer } from "./context";
import { type Common, Definition, type Fields } from "./definition";
import { type Change, type Migration, valueState } from "./fields";
import type { Reader } from "./rows";
import { type Output, type Type, t } from "./types";

interface One<I, O> {
  input: Type<I>;
  output: Output<O>;
}

interface Two<I1, I2, O> {
  input1: Type<I1>;
  input2: Type<I2>;
  output: Output<O>;
}

interface WithTimers<K, O> {
  /** The type of the `key_by` field, or a tuple for several fields. */
  key: Type<K>;
  onTimer?(timer: Timer, cx: KeyedContext<K, O>): void;
}

interface WithBroadcast<B, O> {
  /** For tables of different types, a `t.variant` with a case for each. */
  broadcast: Type<B>;
  processBroadcastElement(change: Change<B>, cx: BroadcastContext<O>): void;
}

const one = <I, O>({ input, output }: One<I, O>) => ({ input, output });
const two = <I1, I2, O>({ input1, input2, output }: Two<I1, I2, O>) => ({ input: input1, second: input2, output });

function timers<K, O>(self: WithTimers<K, O>, cx: KeyedContext<K, O>): Record<number, Handler> {
  const fire = (domain: Timer["domain"]) => () => {
    if (!self.onTimer) throw new Error("the function set a timer, but has no `onTimer`");
    self.onTimer({ time: call.time, domain }, cx);
  };
  return { [Kind.EventTimer]: fire("event"), [Kind.ProcessingTimer]: fire("processing") };
}

function change<B>(type: Type<B>, event: Reader, extra: number, end: number): Change<B> {
  const [row, kind] = [type.read(event), (["insert", "update", "delete"] as const)[event.bytes[extra]]];
  event.at = extra + 1;
  return { kind, row, old: event.at < end ? type.read(event) : undefined };
}

export function mapFunction<I, O, F extends Fields>(
  spec: Common<F> & One<I, O> & { map(element: I, cx: Context<O>): O },
) {
  return new Definition(spec, one(spec), ["map"], (self, subtask) => {
    const cx = new Context(subtask, spec.output);
    return { [Kind.First]: (row) => cx.emit(self.map(spec.input.read(row), cx)) };
  });
}

/** Keeps some elements, each exactly as it came. */
export function filterFunction<I, F extends Fields>(
  spec: Common<F> & { input: Type<I>; filter(element: I, cx: Context<void>): boolean },
) {
  return new Definition(spec, { input: spec.input, output: t.unchanged }, ["filter"], (self, subtask) => {
    const cx = new Context(subtask, t.unchanged);
    return {
      [Kind.First]: (row) => {
        const verdict: unknown = self.filter(spec.input.read(row), cx);
        if (verdict === undefined) throw new TypeError("`filter` must return true or false, and returned nothing");
        if (verdict) cx.emit();
      },
    };
  });
}

export function flatMapFunction<I, O, F extends Fields>(
  spec: Common<F> & One<I, O> & { flatMap(element: I, cx: Context<O>): void },
) {
  return new Definition(spec, one(spec), ["flatMap"], (self, subtask) => {
    const cx = new Context(subtask, spec.output);
    return { [Kind.First]: (row) => self.flatMap(spec.input.read(row), cx) };
  });
}

export function coMapFunction<I1, I2, O, F extends Fields>(
  spec: Common<F> & Two<I1, I2, O> & { map1(element: I1, cx: Context<O>): O; map2(element: I2, cx: Context<O>): O },
) {
  return new Definition(spec, two(spec), ["map1", "map2"], (self, subtask) => {
    const cx = new Context(subtask, spec.output);
    return {
      [Kind.First]: (row) => cx.emit(self.map1(spec.input1.read(row), cx)),
      [Kind.Second]: (row) => cx.emit(self.map2(spec.input2.read(row), cx)),
    };
  });
}

export function coFlatMapFunction<I1, I2, O, F extends Fields>(
  spec: Common<F> &
    Two<I1, I2, O> & { flatMap1(element: I1, cx: Context<O>): void; flatMap2(element: I2, cx: Context<O>): void },
) {
  return new Definition(spec, two(spec), ["flatMap1", "flatMap2"], (self, subtask) => {
    const cx = new Context(subtask, spec.output);
    return {
      [Kind.First]: (row) => self.flatMap1(spec.input1.read(row), cx),
      [Kind.Second]: (row) => self.flatMap2(spec.input2.read(row), cx),
    };
  });
}

export function keyedProcessFunction<K, I, O, F extends Fields>(
  spec: Common<F> & One<I, O> & WithTimers<K, O> & { processElement(element: I, cx: KeyedContext<K, O>): void },
) {
  return new Definition(spec, { ...one(spec), key: spec.key }, ["processElement"], (self, subtask) => {
    const cx = new KeyedContext(subtask, spec.output, spec.key);
    return { ...timers(self, cx), [Kind.First]: (row) => self.processElement(spec.input.read(row), cx) };
  });
}

/** Two keyed streams that share state and timers. Either side may come first. */
export function keyedCoProcessFunction<K, I1, I2, O, F extends Fields>(
  spec: Common<F> &
    Two<I1, I2, O> &
    WithTimers<K, O> & {
      processElement1(element: I1, cx: KeyedContext<K, O>): void;
      processElement2(element: I2, cx: KeyedContext<K, O>): void;
    },
) {
  return new Definition(
    spec,
    { ...two(spec), key: spec.key },
    ["processElement1", "processElement2"],
    (self, subtask) => {
      const cx = new KeyedContext(subtask, spec.output, spec.key);
      return {
        ...timers(self, cx),
        [Kind.First]: (row) => self.processElement1(spec.input1.read(row), cx),
        [Kind.Second]: (row) => self.processElement2(spec.input2.read(row), cx),
      };
    },
  );
}

export function broadcastProcessFunction<I, B, O, F extends Fields>(
  spec: Common<F> & One<I, O> & WithBroadcast<B, O> & { processElement(element: I, cx: Context<O>): void },
) {
  const ports = { ...one(spec), broadcast: spec.broadcast };
  return new Definition(spec, ports, ["processElement", "processBroadcastElement"], (self, subtask) => {
    const [cx, tableCx] = [new Context(subtask, spec.output), new BroadcastContext(subtask, spec.output)];
    return {
      [Kind.First]: (row) => self.processElement(spec.input.read(row), cx),
      [Kind.Broadcast]: (...event) => self.processBroadcastElement(change(spec.broadcast, ...event), tableCx),
    };
  });
}

export function keyedBroadcastProcessFunction<K, I, B, O, F extends Fields>(
  spec: Common<F> &
    One<I, O> &
    WithTimers<K, O> &
    WithBroadcast<B, O> & {
      processElement(element: I, cx: KeyedContext<K, O>): void;
      /** Called for each key after a change that called `cx.visitKeys()`. */
      visitKey?(change: Change<B>, cx: KeyedContext<K, O>): void;
    },
) {
  const ports = { ...one(spec), key: spec.key, broadcast: spec.broadcast };
  return new Definition(spec, ports, ["processElement", "processBroadcastElement"], (self, subtask) => {
    const [cx, tableCx] = [
      new KeyedContext(subtask, spec.output, spec.key),
      new BroadcastContext(subtask, spec.output),
    ];
    return {
      ...timers(self, cx),
      [Kind.First]: (row) => self.processElement(spec.input.read(row), cx),
      [Kind.Broadcast]: (...event) => self.processBroadcastElement(change(spec.broadcast, ...event), tableCx),
      [Kind.Visit]: (...event) => {
        if (!self.visitKey) throw new Error("the function asked to visit its keys, but has no `visitKey`");
        self.visitKey(change(spec.broadcast, ...event), cx);
      },
    };
  });
}

export interface Window<K> {
  readonly key: K;
  readonly start: number;
  /** The first millisecond after it. */
  readonly end: number;
}

/** Folds each window's elements into an accumulator as they arrive. The job file says which windows. */
export function aggregateFunction<K, I, A, O, F extends Fields>(
  spec: Common<F> &
    One<I, O> & {
      key: Type<K>;
      accumulator: Type<A>;
      /** As for a state, from earlier types of the accumulator. */
      migrate?: Migration<NoInfer<A>>[];
      createAccumulator(): A;
      add(accumulator: A, element: I): A;
      merge(accumulator: A, other: A): A;
      result(window: Window<K>, accumulator: A, cx: Context<O>): void;
    },
) {
  const state = spec.accumulator && valueState(spec.accumulator, { migrate: spec.migrate });
  const ports = { ...one(spec), key: spec.key, accumulator: state };
  return new Definition(spec, ports, ["createAccumulator", "add", "merge", "result"], (self, subtask) => {
    const cx = new Context(subtask, spec.output);
    const at = (slot: number) =>
      call.has(1, slot) ? (call.get(spec.accumulator, 1, slot) as A) : self.createAccumulator();
    return {
      [Kind.First]: (row) => state.set(self.add(at(call.slot), spec.input.read(row))),
      [Kind.Merge]: (event, extra) => state.set(self.merge(at(call.slot), at(event.view.getUint32(extra, true)))),
      [Kind.Fire]: (event, extra) => {
        event.at = extra;
        const window = { key: call.get(spec.key, 0) as K, start: event.i64(), end: event.i64() };
        // Without one, all of its elements have failed.
        if (call.has(1, call.slot)) self.result(window, at(call.slot), cx);
      },
    };
  });
}

export class LookupFailed extends Error {
  override readonly name = "LookupFailed";
  readonly timedOut: boolean;

  constructor(cause?: string) {
    super(cause === undefined ? "the lookup timed out" : `the lookup failed: ${cause}`);
    this.timedOut = cause === undefined;
  }
}

/** Enriches each element from a lookup. Its methods are not `async`: the host does the waiting. */
export function asyncFunction<I, Q, R, O, F extends Fields>(
  spec: Common<F> &
    One<I, O> & {
      /** The value to bind, or a tuple of several. */
      query: Type<Q>;
      /** The columns to read from each row of the answer. */
      row: Type<R>;
      /** With `undefined`, nothing is asked and there are no rows. */
      request(element: I): Q | undefined;
      complete(element: I, rows: R[], cx: Context<O>): void;
      /** Called in place of `complete`. Without it, the element fails. */
      failed?(element: I, error: LookupFailed, cx: Context<O>): void;
    },
) {
  const ports = { ...one(spec), query: spec.query, row: spec.row };
  return new Definition(spec, ports, ["request", "complete"], (self, subtask, lastOutput) => {
    const [cx, rows] = [new Context(subtask, spec.output), t.list(spec.row)];
    return {
      [Kind.First]: (row) => {
        const query = self.request(spec.input.read(row));
        if (query !== undefined) call.emit(lastOutput, spec.query, query);
      },
      [Kind.Answer]: (event, extra, end) => {
        const element = spec.input.read(event);
        event.at = extra + 1;
        if (event.bytes[extra] === 0) return self.complete(element, rows.read(event), cx);
        const error = new LookupFailed(event.at < end ? event.string() : undefined);
        if (!self.failed) throw error;
        self.failed(element, error, cx);
      },
    };
  });
}
