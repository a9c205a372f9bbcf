// One call from the host: the loop over a batch's events, and the effects that they add up to.

// eslint-disable-next-line @typescript-eslint/triple-slash-reference -- projects find the host's types through this
/// <reference path="./host.d.ts" />

import * as host from "penstock:function/host@0.1.0";
import { Reader, Writer } from "./rows";
import type { Output, Type } from "./types";

export const ABSENT = 0xffffffff;
export const NO_TIME = -(2 ** 63);
export const Kind = {
  First: 0,
  Second: 1,
  Broadcast: 2,
  Visit: 3,
  EventTimer: 4,
  ProcessingTimer: 5,
  Merge: 6,
  Fire: 7,
  Answer: 8,
};

/** `row` is at the event's row, and its extra bytes are from `extra` to `end`. */
export type Handler = (row: Reader, extra: number, end: number) => void;

export interface Batch {
  now: bigint;
  inputEnded: boolean;
  slots: Uint8Array;
  events: Uint8Array;
}

const [CELL, OUTPUT, COUNT, WRITTEN] = [0, 1, 2, 3];
const MOST_WRITTEN = 8 << 20;

class Call {
  now = 0;
  inputEnded = false;
  kind = 0;
  slot = ABSENT;
  time = NO_TIME;
  watermark = NO_TIME;
  visit = false;
  /** Tells caches of broadcast state when they are stale. */
  undoneChanges = 0;
  hostWrites = 0;

  private isRunning = true;
  private event = 0;
  private width = 1;
  private outputs: Writer[] = [];
  private counts: number[] = [];
  private timers: { event: number; time: bigint; processingTime: boolean; delete: boolean }[] = [];
  /** The earliest event-time and processing-time timer that this call has changed. */
  private horizons = [Infinity, Infinity];
  /** The batch's keys and value states, and after them each value that has been set. */
  private store = new Writer();
  private stored = new Reader(this.store.bytes);
  /** For each slot, where the blobs of its key and its value states begin. -1 is for one that is not set. */
  private cells: number[] = [];
  private written = new Set<number>();
  /** For each thing that this event has changed: its kind, its index, and what it was. */
  private undo: number[] = [];

  open(outputs: number, valueStates: number, counters: number): void {
    this.outputs = Array.from({ length: outputs }, () => new Writer());
    [this.width, this.counts] = [valueStates + 1, new Array<number>(counters).fill(0)];
  }

  /** An error would only reject a promise that nobody waits for, so this traps. */
  private checkRunning(): void {
    if (this.isRunning) return;
    host.reportPanic("it used its context or state after its method had returned, as from an `async` callback");
    host.undo(ABSENT);
  }

  keyedSlot(): number {
    if (this.slot !== ABSENT) return this.slot;
    this.checkRunning();
    throw new Error("there is no key here: it takes an element or timer, and an operator with a `key_by`");
  }

  /** `index` is 0 for the key. */
  get<T>(type: Type<T>, index: number, slot = this.keyedSlot()): T | undefined {
    const start = this.cells[slot * this.width + index];
    if (start < 0) return undefined;
    if (this.stored.bytes !== this.store.bytes) this.stored = new Reader(this.store.bytes);
    this.stored.at = start + 4;
    return type.read(this.stored);
  }

  has(index: number, slot: number): boolean {
    return this.cells[slot * this.width + index] >= 0;
  }

  /** Without a type, it clears the value. */
  set<T>(type: Type<T> | undefined, index: number, value?: T): void {
    const { store, cells } = this;
    const cell = this.keyedSlot() * this.width + index;
    const start = type ? store.room(4) : -1;
    if (type) {
      type.write(store, value as T);
      store.view.setUint32(start, store.length - start - 4, true);
    }
    this.undo.push(CELL, cell, cells[cell]);
    cells[cell] = start;
    if (this.written.size < this.written.add(cell).size) this.undo.push(WRITTEN, cell, 0);
  }

  emit<T>(index: number, type: Output<T>, record: T): void {
    if (!this.isRunning) this.checkRunning();
    const out = this.outputs[index];
    const before = out.length;
    try {
      out.u32(this.event);
      type.writeTime?.(out, record);
      type.write(out, record);
    } catch (error) {
      out.length = before;
      throw error;
    }
    this.undo.push(OUTPUT, index, before);
  }

  count(index: number, amount: number): void {
    if (!Number.isSafeInteger(amount) || amount < 0)
      throw new RangeError(`a counter takes a whole number from 0, unlike ${amount}`);
    this.undo.push(COUNT, index, this.counts[index]);
    this.counts[index] += amount;
  }

  changeTimer(time: number, processingTime: boolean, isDelete: boolean): void {
    this.keyedSlot();
    // The watermark may be infinite.
    if (Math.abs(time) > Number.MAX_SAFE_INTEGER) time = Math.sign(time) * Number.MAX_SAFE_INTEGER;
    if (!Number.isSafeInteger(time))
      throw new TypeError(`a timer's time is a whole number of milliseconds, unlike ${time}`);
    this.horizons[Number(processingTime)] = Math.min(this.horizons[Number(processingTime)], time);
    this.timers.push({ event: this.event, time: BigInt(time), processingTime, delete: isDelete });
  }

  private load({ now, inputEnded, slots }: Batch): void {
    [this.now, this.inputEnded, this.event, this.visit] = [Number(now), inputEnded, 0, false];
    [this.cells, this.timers, this.horizons, this.store.length] = [[], [], [Infinity, Infinity], 0];
    this.store.raw(slots);
    for (const rest = new Reader(slots); rest.at < slots.length;) {
      const length = rest.u32();
      this.cells.push(length === ABSENT ? -1 : rest.at - 4);
      if (length !== ABSENT) rest.at += length;
    }
  }

  run(batch: Batch, handlers: Handler[], explain: (error: unknown) => string) {
    this.load(batch);
    this.isRunning = true;
    const failures = [];
    const [events, most] = [new Reader(batch.events), this.store.length + MOST_WRITTEN];
    // Values that have been replaced take memory until the call ends, so it may end early.
    while (events.at < batch.events.length && !this.visit && this.store.length < most) {
      const kind = batch.events[events.at++];
      this.slot = events.u32();
      this.time = events.i64();
      this.watermark = events.i64();
      // A timer that has changed may be due first, and only the host can tell.
      const due = kind === Kind.EventTimer || kind === Kind.ProcessingTimer ? this.time : this.watermark;
      if (due >= this.horizons[kind === Kind.ProcessingTimer ? 1 : 0]) break;
      const extra = events.u32() + events.at + 4;
      const end = extra + events.u32();
      const timers = this.timers.length;
      this.kind = kind;
      this.undo.length = this.hostWrites = 0;
      try {
        handlers[kind](events, extra, end);
      } catch (error) {
        failures.push({ event: this.event, message: explain(error) });
        this.takeBack(timers);
      }
      events.at = end;
      this.event++;
    }
    [this.isRunning, this.slot] = [false, ABSENT];
    const counts = BigUint64Array.from(this.counts, BigInt);
    this.counts.fill(0);
    const outputs = this.outputs.map((out) => out.take());
    return {
      handled: this.event,
      outputs,
      writes: this.writes(),
      timers: this.timers,
      counts,
      visit: this.visit,
      failures,
    };
  }

  private takeBack(timers: number): void {
    while (this.undo.length) {
      const [kind, index, before] = this.undo.splice(-3);
      if (kind === OUTPUT) this.outputs[index].length = before;
      else if (kind === WRITTEN) this.written.delete(index);
      else (kind === CELL ? this.cells : this.counts)[index] = before;
    }
    host.undo(this.hostWrites);
    [this.timers.length, this.visit] = [timers, false];
    if (this.kind === Kind.Broadcast) this.undoneChanges++;
  }

  private writes(): Uint8Array {
    const [out, { store, cells, width }] = [new Writer(), this];
    for (const cell of this.written) {
      const start = cells[cell];
      out.u32(Math.floor(cell / width));
      out.u32((cell % width) - 1);
      if (start < 0) out.u32(ABSENT);
      else out.raw(store.bytes.subarray(start, start + 4 + store.view.getUint32(start, true)));
    }
    this.written.clear();
    return out.take();
  }
}

/** An instance runs one function, on one thread. */
export const call = new Call();
