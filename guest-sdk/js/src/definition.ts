// What all kinds of function have in common, and how the component sees one.

import type { Handler } from "./call";
import type { Subtask } from "./context";
import type { Field, Param } from "./fields";
import type { Output, Type } from "./types";

export type Fields = Record<string, Field>;

/** Within a method, `this` has the function's fields. */
export type Common<F> = {
  fields?: F;
  /** Called before an instance's first element, to check parameters and prepare what can be made again. */
  open?(subtask: Subtask): void;
} & ThisType<{ readonly [Name in keyof F]: F[Name] extends Param<infer T> ? T : F[Name] }>;

export interface Ports {
  input: Type<unknown>;
  output: Output<unknown>;
  second?: Type<unknown>;
  broadcast?: Type<unknown>;
  key?: Type<unknown>;
  query?: Type<unknown>;
  row?: Type<unknown>;
  /** It is the first state. */
  accumulator?: Field;
}

export class Definition<S extends Common<Fields> = Common<Fields>> {
  constructor(
    readonly spec: S,
    readonly ports: Ports,
    methods: (keyof S & string)[],
    /** By kind of event. `self` has the methods and the fields. */
    readonly handlers: (self: S, subtask: Subtask, lastOutput: number) => Record<number, Handler>,
  ) {
    for (const [port, type] of Object.entries(ports)) {
      if (type === undefined) throw new TypeError(`the function needs the type of its ${port}`);
    }
    for (const name of methods) {
      if (typeof spec[name] !== "function") throw new TypeError(`the function needs a method \`${name}\``);
    }
    for (const [name, value] of Object.entries(spec)) {
      if (typeof value === "function" && value.constructor !== Function) {
        throw new TypeError(
          `\`${name}\` must be a plain function: the host does all waiting, and records go to \`cx.emit\``,
        );
      }
    }
  }
}
