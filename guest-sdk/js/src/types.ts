// The types of records, keys, parameters and state.

import { Reader, Writer } from "./rows";

/** A whole number beyond 2^53 is a bigint. */
export type Json = null | boolean | number | bigint | string | Json[] | { [name: string]: Json };

/** The TypeScript type of a type's values. */
export type Infer<T> = T extends { read(row: Reader): infer Value } ? Value : never;

type Members = Record<string, Type<unknown>>;
type Optional<M> = { [Name in keyof M]: undefined extends Infer<M[Name]> ? Name : never }[keyof M];
type Flat<T> = { [Name in keyof T]: T[Name] } & {};
type Fields<M> = Flat<
  { [Name in Exclude<keyof M, Optional<M>>]: Infer<M[Name]> } & { [Name in Optional<M>]?: Infer<M[Name]> }
>;

/** The type of an output: any `Type`, `t.unchanged`, or either within `t.keyed` and `t.timed`. */
export interface Output<T> {
  readonly value?: Type<unknown>;
  readonly key?: Type<unknown>;
  writeTime?(out: Writer, record: T): void;
  write(out: Writer, record: T): void;
}

export interface Type<T> extends Output<T> {
  readonly shape: string;
  /** Each with its name, if it has one. */
  readonly members: readonly (readonly [string, Type<unknown>])[];
  readonly fallback?: Uint8Array;
  read(row: Reader): T;
  /** It may be `undefined`, which in the data is null or left out. */
  optional(): Type<T | undefined>;
  /** As a field or parameter, it has this value where the input lacks it. */
  default(value: T): Type<T>;
}

export function encode<T>(type: Type<T>, value: T): Uint8Array {
  SCRATCH.length = 0;
  type.write(SCRATCH, value);
  return SCRATCH.take();
}

export function decode<T>(type: Type<T>, row: Uint8Array): T {
  return type.read(new Reader(row));
}

const SCRATCH = new Writer();

function define<T>(
  shape: string,
  read: Type<T>["read"],
  write: Type<T>["write"],
  members: Type<T>["members"] = [],
): Type<T> {
  return {
    shape,
    members,
    read,
    write,
    get value() {
      return this as Type<unknown>;
    },
    optional() {
      const option = define<T | undefined>(
        "option",
        (row) => (row.bytes[row.at++] ? read(row) : undefined),
        (out, value) => {
          out.u8(value === undefined || value === null ? 0 : 1);
          if (value !== undefined && value !== null) write(out, value);
        },
        [["", define(shape, read, write, members)]],
      );
      return this.fallback ? option.default(decode(this, this.fallback)) : option;
    },
    default(value) {
      return { ...this, fallback: encode(this, value) };
    },
  };
}

function refuse(expected: string, value: unknown): never {
  const found =
    typeof value === "string" || (typeof value === "object" && value) ? JSON.stringify(value) : String(value);
  throw new TypeError(`expected ${expected}, found ${found.slice(0, 200)}`);
}

function integer(shape: string, least: number, most: number): Type<number> {
  const expected = `a whole number from ${least} to ${most}`;
  return define(
    shape,
    (row) => {
      const value = row.i64();
      if (value < least || value > most) throw new RangeError("a number is too large to be exact; use `t.bigint`");
      return value;
    },
    (out, value) =>
      Number.isInteger(value) && value >= least && value <= most ? out.i64(value) : refuse(expected, value),
  );
}

function big(shape: "s64" | "u64"): Type<bigint> {
  const wrap = (value: bigint) => (shape === "s64" ? BigInt.asIntN(64, value) : BigInt.asUintN(64, value));
  return define(
    shape,
    (row) => wrap(row.view.getBigInt64((row.at += 8) - 8, true)),
    (out, value) => {
      const at = out.room(8);
      out.view.setBigInt64(
        at,
        typeof value === "bigint" && wrap(value) === value ? value : refuse("a bigint of 64 bits", value),
        true,
      );
    },
  );
}

function float(shape: string): Type<number> {
  return define(
    shape,
    (row) => row.view.getFloat64((row.at += 8) - 8, true),
    (out, value) => {
      const at = out.room(8);
      out.view.setFloat64(at, typeof value === "number" ? value : refuse("a number", value), true);
    },
  );
}

const string = define<string>(
  "string",
  (row) => row.string(),
  (out, text) => (typeof text === "string" ? out.string(text) : refuse("a string", text)),
);

function list<T>(item: Type<T>): Type<T[]> {
  return define(
    "list",
    (row) => Array.from({ length: row.u32() }, () => item.read(row)),
    (out, items) => {
      out.u32(Array.isArray(items) ? items.length : refuse("an array", items));
      for (const value of items) item.write(out, value);
    },
    [["", item]],
  );
}

function tuple<const M extends Type<unknown>[]>(
  ...members: M
): Type<{ -readonly [Index in keyof M]: Infer<M[Index]> }> {
  return define<never>(
    "tuple",
    (row) => members.map((member) => member.read(row)) as never,
    (out, values: unknown[]) => {
      if (!Array.isArray(values) || values.length !== members.length) refuse(`an array of ${members.length}`, values);
      members.forEach((member, index) => member.write(out, values[index]));
    },
    members.map((member) => ["", member]),
  );
}

function record<M extends Members>(members: M): Type<Fields<M>> {
  const [names, types] = [Object.keys(members), Object.values(members)];
  const count = names.length;
  return define<Fields<M>>(
    "record",
    (row) => {
      const fields: Record<string, unknown> = {};
      for (let index = 0; index < count; index++) fields[names[index]] = types[index].read(row);
      return fields as Fields<M>;
    },
    (out, fields: Record<string, unknown>) => {
      if (typeof fields !== "object" || fields === null) refuse("an object", fields);
      let index = 0;
      try {
        for (; index < count; index++) types[index].write(out, fields[names[index]]);
      } catch (error) {
        if (error instanceof Error) error.message = `in \`${names[index]}\`, ${error.message}`;
        throw error;
      }
    },
    Object.entries(members),
  );
}

function cases<T>(
  members: Members,
  make: (tag: string, value: unknown) => T,
  split: (whole: T) => [string, unknown],
): Type<T> {
  const [tags, types] = [Object.keys(members), Object.values(members)];
  return define(
    "variant",
    (row) => {
      const index = row.u32();
      return make(tags[index], types[index].read(row));
    },
    (out, whole) => {
      const [tag, value] = split(whole);
      out.u32(tags.includes(tag) ? tags.indexOf(tag) : refuse(`one of ${tags.join(", ")}`, tag));
      members[tag].write(out, value);
    },
    Object.entries(members),
  );
}

function writeTime(out: Writer, instant: number | Date): void {
  const time = instant instanceof Date ? instant.getTime() : instant;
  out.i64(Number.isSafeInteger(time) ? time : refuse("a whole number of milliseconds", time));
}

function parseJson(text: string): Json {
  const exact = (_: string, value: unknown, context?: { source?: string }) =>
    !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "") ? BigInt(context?.source ?? 0) : value;
  return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined) as Json;
}

function stringifyJson(value: Json): string {
  const { rawJSON } = JSON as unknown as { rawJSON(text: string): unknown };
  try {
    return JSON.stringify(value) ?? "null";
  } catch {
    // This is several times slower, and needed only for a bigint.
    return JSON.stringify(value, (_, part: unknown) => (typeof part === "bigint" ? rawJSON(String(part)) : part));
  }
}

const MOST = Number.MAX_SAFE_INTEGER;

export const t = {
  bool: define<boolean>(
    "bool",
    (row) => row.bytes[row.at++] === 1,
    (out, flag) => out.u8(typeof flag === "boolean" ? Number(flag) : refuse("true or false", flag)),
  ),
  /** An i64 that a number holds exactly. */
  int: integer("s64", -MOST, MOST),
  i8: integer("s8", -128, 127),
  i16: integer("s16", -32768, 32767),
  i32: integer("s32", -(2 ** 31), 2 ** 31 - 1),
  u8: integer("u8", 0, 255),
  u16: integer("u16", 0, 65535),
  u32: integer("u32", 0, 2 ** 32 - 1),
  u64: integer("u64", 0, MOST),
  /** Any i64. */
  bigint: big("s64"),
  /** Any u64. */
  biguint: big("u64"),
  float: float("f64"),
  f32: float("f32"),
  string,
  bytes: define<Uint8Array>(
    "bytes",
    // The host's arrays are of another realm, so `instanceof` would not know them.
    (row) => new Uint8Array(row.blob()),
    (out, bytes) =>
      out.blob(ArrayBuffer.isView(bytes) && bytes.BYTES_PER_ELEMENT === 1 ? bytes : refuse("a Uint8Array", bytes)),
  ),
  /** An instant, in milliseconds since the epoch. It is read from a number or text, and written as RFC 3339. */
  timestamp: define<number>("timestamp", (row) => row.i64(), writeTime),
  json: define<Json>(
    "json",
    (row) => parseJson(row.string()),
    (out, value) => out.string(stringifyJson(value)),
  ),
  list,
  tuple,
  record,

  /** An object with any names. */
  map<T>(value: Type<T>): Type<Record<string, T>> {
    const entries = list(tuple(string, value));
    return define(
      "map",
      (row) => Object.fromEntries(entries.read(row)),
      (out, whole) =>
        entries.write(out, whole?.constructor === Map ? refuse("a plain object", "a Map") : Object.entries(whole)),
      [["", value]],
    );
  },

  /** One of some words. */
  enum<const Word extends string>(...words: Word[]): Type<Word> {
    const members = Object.fromEntries(words.map((word) => [word, tuple()]));
    return cases(
      members,
      (word) => word as Word,
      (word) => [word, []],
    );
  },

  /** One of several types. In the data it is `{"TAG": value}`. */
  variant<M extends Members>(
    members: M,
  ): Type<{ [Tag in keyof M & string]: { tag: Tag; value: Infer<M[Tag]> } }[keyof M & string]> {
    return cases(
      members,
      (tag, value) => ({ tag, value }) as never,
      ({ tag, value }) => [tag, value],
    );
  },

  /** For an output: the record being processed, exactly as it came. Call `emit()` with nothing. */
  unchanged: { write() {} } as Output<void>,

  /** For an output: a record with its key. The next operator needs no `key_by`. */
  keyed<K, T>(key: Type<K>, inner: Output<T>): Output<{ key: K; value: T }> {
    if (inner.key) throw new TypeError("an output has one key");
    return {
      key,
      value: inner.value,
      writeTime: inner.writeTime && ((out, record) => inner.writeTime?.(out, record.value)),
      write(out, record) {
        key.write(out, record.key);
        inner.write(out, record.value);
      },
    };
  },

  /** For an output: a record with its event time. */
  timed<T>(inner: Output<T>): Output<{ time: number; value: T }> {
    return {
      key: inner.key,
      value: inner.value,
      writeTime: (out, record) => writeTime(out, record.time),
      write: (out, record) => inner.write(out, record.value),
    };
  },
};
