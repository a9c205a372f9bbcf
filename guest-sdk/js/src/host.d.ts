// The imports of `wit/function.wit`, as jco binds them.
declare module "penstock:function/host@0.1.0" {
  export function log(level: "debug" | "info" | "warn" | "error", message: string): void;
  export function reportPanic(message: string): void;
  export function listAppend(state: number, slot: number, item: Uint8Array): void;
  export function listLength(state: number, slot: number): number;
  export function listItems(state: number, slot: number): Uint8Array;
  export function mapGet(state: number, slot: number, key: Uint8Array): Uint8Array | undefined;
  export function mapPut(state: number, slot: number, key: Uint8Array, value: Uint8Array): void;
  export function mapRemove(state: number, slot: number, key: Uint8Array): void;
  export function mapLength(state: number, slot: number): number;
  export function mapEntries(state: number, slot: number): Uint8Array;
  export function clear(state: number, slot: number): void;
  export function undo(writes: number): void;
}
