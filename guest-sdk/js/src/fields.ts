// The `fields` through which a function reaches what the host holds for it.

import * as host from "penstock:function/host@0.1.0";
import { ABSENT, Kind, call } from "./call";
import { type Output, type Type, decode, encode, t } from "./types";

const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
// A table may be far larger than the guest's memory, so its cache starts again at this size.
const [CACHE_BYTES, BYTES_PER_ENTRY] = [32 << 20, 500];

/** What a function's fields have declared so far. */
export interface Declared {
  params: Record<string, Type<unknown>>;
  outputs: [string, Output<unknown>][];
  states: [string, State<unknown>][];
  counters: string[];
}

export abstract class Field {
  private place = -1;

  /** @internal Returns its index among those of its kind. */
  protected abstract add(name: string, declared: Declared): number;

  /** @internal */
  declare(name: string, declared: Declared): void {
    this.place = this.add(name, declared);
  }

  protected get index(): number {
    if (this.place < 0) throw new Error("a state, side output or counter must be among its function's `fields`");
    return this.place;
  }
}

export class Param<T> extends Field {
  constructor(readonly type: Type<T>) {
    super();
  }

  protected add(name: string, declared: Declared): number {
    declared.params[name] = this.type;
    return 0;
  }
}

export class SideOutput<T> extends Field {
  constructor(private readonly type: Output<T>) {
    super();
  }

  protected add(name: string, declared: Declared): number {
    return declared.outputs.push([name, this.type]) - 1;
  }

  emit(record: T): void {
    call.emit(this.index, this.type, record);
  }
}

export class Counter extends Field {
  protected add(name: string, declared: Declared): number {
    return declared.counters.push(name) - 1;
  }

  increment(amount = 1): void {
    call.count(this.index, amount);
  }
}

export interface Migration<T> {
  readonly from: Type<unknown>;
  convert(old: never): T;
}

export interface StateOptions<T> {
  /** For how long a written value lives: milliseconds, or text such as "1h 30m". */
  ttl?: number | string;
  /** For values that are stored with an earlier type. */
  migrate?: Migration<NoInfer<T>>[];
}

function milliseconds(length: number | string): number {
  if (typeof length === "number") return length;
  if (!/^( *\d+(ms|s|m|h|d))+$/.test(length))
    throw new RangeError(`expected a length of time such as "1h 30m", found "${length}"`);
  return [...length.matchAll(/(\d+)([a-z]+)/g)].reduce((sum, [, count, unit]) => sum + Number(count) * UNITS[unit], 0);
}

export abstract class State<T> extends Field {
  abstract readonly kind: "value" | "list" | "map" | "broadcast";
  readonly ttlMs?: number;
  readonly migrations: Migration<T>[];
  readonly keyType?: Type<unknown>;

  constructor(
    readonly type: Type<T>,
    { ttl, migrate = [] }: StateOptions<T> = {},
  ) {
    super();
    [this.ttlMs, this.migrations] = [ttl === undefined ? undefined : milliseconds(ttl), migrate];
  }

  protected add(name: string, declared: Declared): number {
    return declared.states.push([name, this]) - 1;
  }

  protected slot(): number {
    return call.keyedSlot();
  }

  protected write<Rows extends Uint8Array[]>(
    act: (state: number, slot: number, ...rows: Rows) => void,
    ...rows: Rows
  ): void {
    act(this.index, this.slot(), ...rows);
    call.hostWrites++;
  }

  clear(): void {
    this.write(host.clear);
  }
}

/** One value for each key. `get` gives a copy, so a change counts only once it is `set`. */
export class ValueState<T> extends State<T> {
  readonly kind = "value";

  protected override add(name: string, declared: Declared): number {
    super.add(name, declared);
    return declared.states.filter(([, state]) => state.kind === "value").length;
  }

  get(): T | undefined {
    return call.get(this.type, this.index);
  }

  set(value: T): void {
    call.set(this.type, this.index, value);
  }

  override clear(): void {
    call.set(undefined, this.index);
  }
}

/** A list for each key. Appending costs the same however long it is. */
export class ListState<T> extends State<T> {
  readonly kind = "list";

  push(item: T): void {
    this.write(host.listAppend, encode(this.type, item));
  }

  get(): T[] {
    return decode(t.list(this.type), host.listItems(this.index, this.slot()));
  }

  /** Empties the list, and returns what it held. */
  take(): T[] {
    const items = this.get();
    this.clear();
    return items;
  }

  get length(): number {
    return host.listLength(this.index, this.slot());
  }
}

/** A map for each key. Entries are read and written one at a time. */
export class MapState<K, V> extends State<V> {
  readonly kind: "map" | "broadcast" = "map";

  constructor(
    override readonly keyType: Type<K>,
    type: Type<V>,
    options?: StateOptions<V>,
  ) {
    super(type, options);
  }

  protected row(key: K): Uint8Array | undefined {
    return host.mapGet(this.index, this.slot(), encode(this.keyType, key));
  }

  get(key: K): V | undefined {
    const row = this.row(key);
    return row && decode(this.type, row);
  }

  has(key: K): boolean {
    return this.get(key) !== undefined || (this.type.shape === "option" && this.row(key) !== undefined);
  }

  set(key: K, value: V): void {
    this.write(host.mapPut, encode(this.keyType, key), encode(this.type, value));
  }

  delete(key: K): void {
    this.write(host.mapRemove, encode(this.keyType, key));
  }

  get size(): number {
    return host.mapLength(this.index, this.slot());
  }

  /** In an order that depends on the keys alone, but is not their own. */
  entries(): readonly [K, V][] {
    return decode(t.list(t.tuple(this.keyType, this.type)), host.mapEntries(this.index, this.slot()));
  }
}

/** A change to a broadcast table. The rows of a snapshot, and the records of a plain stream, are inserts. */
export interface Change<T> {
  readonly kind: "insert" | "update" | "delete";
  /** As it is now or, for a delete, as it last was. */
  readonly row: T;
  /** For an update, where the source knows it. */
  readonly old?: T;
}

/** A table that every subtask has, and that only the broadcast side can write. Do not change what it gives. */
export class BroadcastState<K, V> extends MapState<K, V> {
  override readonly kind = "broadcast";
  private cache = new Map<unknown, V | undefined>();
  private all?: readonly [K, V][];
  private cacheBytes = 0;
  private undoneChanges = 0;

  private cacheKey(key: K): unknown {
    if (this.undoneChanges !== call.undoneChanges || this.cacheBytes > CACHE_BYTES) this.forget();
    return typeof key === "object" && key !== null ? encode(this.keyType, key).join() : (key ?? undefined);
  }

  private forget(): void {
    this.cache.clear();
    [this.all, this.cacheBytes, this.undoneChanges] = [undefined, 0, call.undoneChanges];
  }

  protected override slot(): number {
    return ABSENT;
  }

  private changing(key?: K): void {
    if (call.kind !== Kind.Broadcast)
      throw new Error("broadcast state can be written only in `processBroadcastElement`");
    this.cache.delete(this.cacheKey(key as K));
    this.all = undefined;
  }

  override get(key: K): V | undefined {
    const name = this.cacheKey(key);
    const known = this.cache.get(name);
    if (known !== undefined || this.cache.has(name)) return known;
    const row = this.row(key);
    this.cacheBytes += BYTES_PER_ENTRY + 2 * (typeof name === "string" ? name.length : 0) + 4 * (row?.length ?? 0);
    return this.cache.set(name, row && decode(this.type, row)).get(name);
  }

  override entries(): readonly [K, V][] {
    if (this.undoneChanges !== call.undoneChanges) this.forget();
    return (this.all ??= super.entries());
  }

  override set(key: K, value: V): void {
    this.changing(key);
    super.set(key, value);
  }

  override delete(key: K): void {
    this.changing(key);
    super.delete(key);
  }

  override clear(): void {
    this.changing();
    this.forget();
    super.clear();
  }

  /** Keeps this state equal to the broadcast table, with each row under the key that `keyOf` gives. */
  apply({ kind, row, old }: Change<V>, keyOf: (row: V) => K): void {
    if (old !== undefined) this.delete(keyOf(old));
    if (kind === "delete") this.delete(keyOf(row));
    else this.set(keyOf(row), row);
  }
}

/** A value from the operator's `params`. On `this`, the field is that value. */
export const param = <T>(type: Type<T>) => new Param(type);
/** The output `OPERATOR.FIELD`. */
export const sideOutput = <T>(type: Output<T>) => new SideOutput(type);
/** A number that the host adds up over all subtasks. */
export const counter = () => new Counter();
export const valueState = <T>(type: Type<T>, options?: StateOptions<T>) => new ValueState(type, options);
export const listState = <T>(item: Type<T>, options?: StateOptions<T>) => new ListState(item, options);
export const mapState = <K, V>(key: Type<K>, value: Type<V>, options?: StateOptions<V>) =>
  new MapState(key, value, options);
export const broadcastState = <K, V>(key: Type<K>, value: Type<V>, options?: Omit<StateOptions<V>, "ttl">) =>
  new BroadcastState(key, value, options);
