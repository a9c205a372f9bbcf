// What a function can see and do while it handles one element. Times are milliseconds since the epoch.

import { NO_TIME, call } from "./call";
import type { Output, Type } from "./types";

/** Which parallel copy of an operator is running. */
export interface Subtask {
  readonly index: number;
  readonly count: number;
}

export interface Timer {
  readonly time: number;
  readonly domain: "event" | "processing";
}

export class Context<O> {
  constructor(
    readonly subtask: Subtask,
    private readonly output: Output<O>,
  ) {}

  /** Sends a record to the main output. */
  emit(record: O): void {
    call.emit(0, this.output, record);
  }

  /** The element's event time, if its stream has one. */
  get timestamp(): number | undefined {
    return call.time === NO_TIME ? undefined : call.time;
  }

  get processingTime(): number {
    return call.now;
  }
}

/** Every subtask handles every change, but what it emits and counts appears once. */
export class BroadcastContext<O> extends Context<O> {
  /** Calls `visitKey` for every key that has state or timers, after this change and before anything else. */
  visitKeys(): void {
    call.visit = true;
  }
}

/** A key has one timer for each clock and instant. */
export class KeyedContext<K, O> extends Context<O> {
  constructor(
    subtask: Subtask,
    output: Output<O>,
    private readonly keyType: Type<K>,
  ) {
    super(subtask, output);
  }

  get key(): K {
    return call.get(this.keyType, 0) as K;
  }

  /** It is `-Infinity` until one is known. */
  get watermark(): number {
    return call.watermark === NO_TIME ? -Infinity : call.watermark;
  }

  /** Whether this timer is among the last. One that is set now will not fire. */
  get inputEnded(): boolean {
    return call.inputEnded;
  }

  registerEventTimeTimer(time: number): void {
    call.changeTimer(time, false, false);
  }

  registerProcessingTimeTimer(time: number): void {
    call.changeTimer(time, true, false);
  }

  deleteEventTimeTimer(time: number): void {
    call.changeTimer(time, false, true);
  }

  deleteProcessingTimeTimer(time: number): void {
    call.changeTimer(time, true, true);
  }
}
