// A job's nodes, from the several places in which the API describes them.

import { path } from "./api.js";

export const jobLink = (job) => path`#/jobs/${job.name}`;
export const nodeLink = (job, name) => path`#/jobs/${job.name}/nodes/${name}`;

/** Each has its `kind`, its table of the job file as `spec`, and its `stats` and `rates` if there are any. */
export function nodesOf(job, ...kinds) {
  const named = (name) => (node) => node.name === name;
  return (kinds.length ? kinds : ["source", "operator", "sink"]).flatMap((kind) =>
    Object.entries(job.definition[kind] ?? {}).map(([name, spec]) => ({
      name,
      kind,
      spec,
      stats: job.stats?.[`${kind}s`].find(named(name)),
      rates: job.rates?.nodes.find(named(name)),
    })),
  );
}

export const isHeldBack = (node) => node.rates?.back_pressure > 0.2;

export const isWaiting = (job, node) => job.state === "running" && node.stats?.is_gated;

/** The node and output of a stream such as `op.late`. */
export function streamParts(stream) {
  const [node, ...output] = stream.split(".");
  return [node, output.join(".") || "main"];
}

export function streamRate(node, output) {
  if (node.kind === "source") return output === "main" ? node.rates?.records : node.rates?.dead_letters;
  return node.rates?.emitted.find((it) => it.output === output)?.records;
}
