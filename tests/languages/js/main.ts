import * as p from "penstock";
import { t } from "penstock";
import { obey } from "./obey";

const Event = t.record({ k: t.string, n: t.int, op: t.string.default("") });

const Everything = t.record({
  flag: t.bool,
  small: t.i8,
  large: t.biguint,
  least: t.bigint,
  text: t.string,
  bytes: t.bytes,
  time: t.timestamp,
  any: t.json,
  maybe: t.string.optional(),
  lists: t.list(t.list(t.int)),
  map: t.map(t.float),
  pair: t.tuple(t.string, t.int),
  colour: t.enum("red", "green"),
  figure: t.variant({ Circle: t.record({ r: t.float }), Square: t.record({ side: t.u8 }) }),
  usual: t.int.default(7),
});

export const echo = p.mapFunction({ input: Everything, output: Everything, map: (all) => all });

export const ledger = p.keyedBroadcastProcessFunction({
  key: t.string,
  input: Event,
  broadcast: Event,
  output: t.tuple(t.string, t.string, t.int),
  fields: {
    scale: p.param(t.int.default(1)),
    total: p.valueState(t.int),
    items: p.listState(t.int),
    seen: p.mapState(t.int, t.int),
    bonus: p.broadcastState(t.string, t.int),
    notes: p.sideOutput(t.timed(t.keyed(t.string, t.int))),
    events: p.counter(),
  },

  open() {
    if (this.scale <= 0) throw new Error("the scale must be positive");
  },

  processElement({ k, n, op }, cx) {
    const total = (this.total.get() ?? 0) + n * this.scale + (this.bonus.get(k) ?? 0);
    this.total.set(total);
    this.items.push(n);
    this.seen.set(n, (this.seen.get(n) ?? 0) + 1);
    this.events.increment();
    this.notes.emit({ time: n, value: { key: k, value: total } });
    cx.emit([k, "total", op === "mistype" ? 0.5 : total]);
    if (op === "wait" || op === "fail") cx.registerEventTimeTimer(n + 10);
    if (op === "cancel") cx.deleteEventTimeTimer(n);
    obey(op);
  },

  onTimer(timer, cx) {
    cx.emit([cx.key, `timer ${timer.time}`, this.items.take().reduce((a, b) => a + b, 100 * this.seen.size)]);
    this.seen.clear();
    this.total.clear();
  },

  processBroadcastElement({ kind, row }, cx) {
    if (kind === "delete") this.bonus.delete(row.k);
    else this.bonus.set(row.k, row.n);
    cx.emit([row.k, "bonuses", this.bonus.entries().reduce((sum, [, n]) => sum + n, this.bonus.get(row.k) ?? 0)]);
    obey(row.op);
    if (row.op === "visit") cx.visitKeys();
  },

  visitKey({ row }, cx) {
    if (cx.key === row.k) cx.emit([cx.key, "visit", this.items.length]);
  },
});

export const sessions = p.aggregateFunction({
  key: t.string,
  input: Event,
  accumulator: t.list(t.int),
  output: t.tuple(t.string, t.int, t.int, t.list(t.int)),
  createAccumulator: () => [],
  add: (all, event) => [...all, event.n],
  merge: (all, other) => [...all, ...other],
  result: (window, all, cx) => cx.emit([window.key, window.start, window.end, all]),
});

export const ask = p.asyncFunction({
  input: Event,
  query: t.tuple(t.string, t.int),
  row: Event,
  output: t.string,
  request: ({ k, n }) => (n > 0 ? [k, n] : undefined),
  complete: (_, rows, cx) => cx.emit(rows.map((row) => row.k).join("")),
  failed: (_, error, cx) => cx.emit(error.message),
});

export const sides = p.coMapFunction({
  input1: Event,
  input2: Event,
  output: t.int,
  map1: ({ n }) => n,
  map2: ({ n }) => -n,
});

export const sum = p.mapFunction({
  input: Event,
  output: t.int,
  fields: { sum: p.valueState(t.int) },
  map({ n }) {
    const sum = (this.sum.get() ?? 0) + n;
    this.sum.set(sum);
    console.log("the sum is", sum);
    return sum;
  },
});

export const spell = p.mapFunction({
  input: Event,
  output: t.string.optional(),
  fields: { sum: p.valueState(t.string, { migrate: [{ from: t.int, convert: (sum: number) => `was ${sum}` }] }) },
  map() {
    return this.sum.get();
  },
});

let highest = 0;

export const rising = p.filterFunction({ input: Event, filter: ({ n }) => highest < (highest = Math.max(highest, n)) });
