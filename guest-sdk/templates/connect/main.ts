// Matches orders with their payments. Either may come first, and each waits an hour for the other.

import { type Infer, type KeyedContext, keyedCoProcessFunction, t, valueState } from "penstock";

const PATIENCE_MS = 3_600_000;

const Settled = t.record({ order: t.int, item: t.string.optional(), cents: t.int.optional() });
type Cx = KeyedContext<number, Infer<typeof Settled>>;

const item = valueState(t.string);
const cents = valueState(t.int);

function release(cx: Cx): void {
  if (item.get() !== undefined || cents.get() !== undefined) {
    cx.emit({ order: cx.key, item: item.get(), cents: cents.get() });
  }
  item.clear();
  cents.clear();
}

function releaseOrWait(cx: Cx): void {
  if (item.get() !== undefined && cents.get() !== undefined) {
    release(cx);
  } else {
    cx.registerProcessingTimeTimer(cx.processingTime + PATIENCE_MS);
  }
}

export const settle = keyedCoProcessFunction({
  key: t.int,
  input1: t.record({ item: t.string }),
  input2: t.record({ cents: t.int }),
  output: Settled,
  fields: { item, cents },

  processElement1(order, cx) {
    item.set(order.item);
    releaseOrWait(cx);
  },

  processElement2(payment, cx) {
    cents.set(payment.cents);
    releaseOrWait(cx);
  },

  onTimer(_, cx) {
    release(cx);
  },
});
