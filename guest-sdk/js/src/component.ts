// The exports of `wit/function.wit`, for the functions that a module exports.

import * as host from "penstock:function/host@0.1.0";
import { type Batch, type Handler, Kind, call } from "./call";
import type { Subtask } from "./context";
import { Definition } from "./definition";
import { type Declared, Field, type State } from "./fields";
import { type Type, decode, encode, t } from "./types";

const FRAMES = 20;

/** By line of the bundle: the file and line that it came from, unless that is in the SDK. `build.mjs` appends it. */
declare const PENSTOCK_LINES: Record<number, string | undefined>;

function explain(error: unknown): string {
  if (!(error instanceof Error)) return `it threw ${shown(error)}`;
  const frames = (error.stack ?? "").split("\n").flatMap((frame) => {
    const [, name, line] = /^(.*)@.*:(\d+):\d+$/.exec(frame) ?? [];
    const place = PENSTOCK_LINES[Number(line)];
    return place ? [`  at ${name || "<anonymous>"} (${place})`] : [];
  });
  const cause = error.cause === undefined || error.cause === error ? [] : [`caused by ${explain(error.cause)}`];
  return [`${error.name}: ${error.message}`.slice(0, 1000), ...frames.slice(0, FRAMES), ...cause].join("\n");
}

function shown(value: unknown): string {
  if (typeof value !== "object" || value instanceof Error) return String(value);
  return JSON.stringify(value, (_, part: unknown) => (typeof part === "bigint" ? String(part) : part));
}

function redirectConsole(): void {
  for (const name of ["debug", "log", "info", "warn", "error"] as const) {
    console[name] = (...values: unknown[]) => host.log(name === "log" ? "info" : name, values.map(shown).join(" "));
  }
}

/** jco turns a string that is thrown into the error of a result. */
function attempt<T>(act: () => T): T {
  try {
    return act();
  } catch (error) {
    throw explain(error);
  }
}

function schema(type: Type<unknown>, name = ""): object[] {
  const node = { shape: type.shape, name, default: type.fallback, members: type.members.length };
  return [node, ...type.members.flatMap(([name, member]) => schema(member, name))];
}

/** Fields learn their places from this, and two functions may share some, so `open` repeats it. */
function declare({ spec, ports }: Definition): Declared {
  const declared: Declared = { params: {}, outputs: [["", ports.output]], states: [], counters: [] };
  ports.accumulator?.declare("accumulator", declared);
  for (const [name, field] of Object.entries(spec.fields ?? {})) {
    if (!(field instanceof Field))
      throw new TypeError(`the field \`${name}\` is no state, parameter, side output or counter`);
    if (typeof (spec as Record<string, unknown>)[name] === "function")
      throw new TypeError(`\`${name}\` is both a field and a method`);
    field.declare(name, declared);
  }
  if (ports.query) declared.outputs.push(["", ports.query]);
  return declared;
}

function describeState([name, { kind, keyType, type, ttlMs, migrations }]: [string, State<unknown>]): object {
  return {
    name,
    holds: { tag: kind, val: keyType ? [schema(keyType), schema(type)] : schema(type) },
    ttlMs: ttlMs === undefined ? undefined : BigInt(ttlMs),
    migrations: migrations.map(({ from }) => schema(from)),
  };
}

function describe([name, definition]: [string, Definition]): object {
  const [{ input, second, broadcast, key, row, accumulator }, declared] = [definition.ports, declare(definition)];
  return {
    name,
    role: row ? { tag: "lookup", val: schema(row) } : { tag: accumulator ? "aggregate" : "process" },
    input: schema(input),
    secondInput: second && schema(second),
    broadcastInput: broadcast && schema(broadcast),
    key: key && schema(key),
    params: schema(t.record(declared.params)),
    outputs: declared.outputs.map(([name, { value, key, writeTime }]) => ({
      name,
      value: value && schema(value),
      key: key && schema(key),
      timed: writeTime !== undefined,
    })),
    states: declared.states.map(describeState),
    counters: declared.counters,
  };
}

const EMITTING = /^(flatMap[12]?|process\w+|onTimer|visitKey|result|complete|failed)$/;

/** Records that such a method returned would be lost in silence. */
function refuseReturns(self: Record<string, unknown>): void {
  for (const [name, method] of Object.entries(self)) {
    if (typeof method !== "function" || !EMITTING.test(name)) continue;
    self[name] = (a: unknown, b: unknown, c: unknown) => {
      const returned: unknown = method.call(self, a, b, c);
      if (returned && [Object, Array, Promise].includes(returned.constructor as never)) {
        throw new TypeError(`\`${name}\` returned something; pass each record to \`cx.emit\``);
      }
    };
  }
}

function refuseTimers(): void {
  globalThis.setTimeout = globalThis.setInterval = () => {
    throw new Error("nothing runs between elements; use a keyed function's timers");
  };
}

function kebab(name: string): string {
  return name.replace(/(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|_/g, "-").toLowerCase();
}

export function component(module: object) {
  const exported = Object.entries(module).filter(
    (entry): entry is [string, Definition] => entry[1] instanceof Definition,
  );
  const functions = new Map(exported.map(([name, definition]) => [kebab(name), definition]));
  if (!functions.size) throw new TypeError("the main module exports no function, such as one that `mapFunction` makes");
  const described = [...functions].map(describe);
  let [states, handlers]: [Declared["states"], Handler[]] = [[], []];
  redirectConsole();
  refuseTimers();
  return {
    describe: () => described,

    open: (name: string, params: Uint8Array, subtask: Subtask) =>
      attempt(() => {
        const definition = functions.get(name) as Definition;
        const declared = declare(definition);
        const self = { ...definition.spec, ...definition.spec.fields, ...decode(t.record(declared.params), params) };
        states = declared.states;
        call.open(
          declared.outputs.length,
          states.filter(([, it]) => it.kind === "value").length,
          declared.counters.length,
        );
        refuseReturns(self);
        self.open?.(subtask);
        const byKind = definition.handlers(self, subtask, declared.outputs.length - 1);
        handlers = Object.values(Kind).map((kind) => byKind[kind]);
      }),

    process: (batch: Batch) => call.run(batch, handlers, explain),

    migrate: (state: number, migration: number, value: Uint8Array) =>
      attempt(() => {
        const [, { type, migrations }] = states[state];
        return encode(type, migrations[migration].convert(decode(migrations[migration].from, value) as never));
      }),
  };
}
