/**
 * Write Penstock functions in TypeScript or JavaScript.
 *
 * Each function that the project's main module exports goes by its name in kebab case.
 */

export type { BroadcastContext, Context, KeyedContext, Subtask, Timer } from "./context";
export { broadcastState, counter, listState, mapState, param, sideOutput, valueState } from "./fields";
export type { BroadcastState, Change, Counter, ListState, MapState, SideOutput, ValueState } from "./fields";
export * from "./functions";
export { type Infer, type Json, type Type, t } from "./types";
