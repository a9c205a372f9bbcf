// A job's graph and charts, and what holds it back.

import { Chart, of } from "../chart.js";
import { bytes, dateTime, percent, rate } from "../format.js";
import { JobGraph } from "../graph.js";
import { html } from "../libraries/all.js";
import { isHeldBack, isWaiting, nodeLink, nodesOf, streamParts } from "../nodes.js";
import { FIGURES } from "../pages/jobs.js";
import { Card, Facts, Notice, useIsAdmin } from "../ui.js";

const HOUR = 3_600_000;
const MOST_LINES = 6;

function cause(node) {
  const hot = node.stats?.subtasks?.find((it) => it.hot_key)?.hot_key;
  if (node.kind === "sink") return "Its destination takes records more slowly than they come.";
  if (node.stats?.lookups && node.rates.subtasks.every((it) => it.busy < node.rates.busy)) {
    return "It is waiting for its lookup. More capacity, a cache or a faster query would help.";
  }
  if (hot) return `The key ${hot.key} has ${percent(hot.share)} of its records, so more parallelism would not help.`;
  const isSpread = node.rates.subtasks.filter((it) => it.records > 0).length > 1;
  return isSpread ? "A faster function or more parallelism would help." : "One subtask does all of its work.";
}

export function Diagnosis({ job }) {
  const [nodes, link] = [nodesOf(job), (name) => html`<a href=${nodeLink(job, name)}>${name}</a>`];
  const slow = nodes.find((node) => node.name === job.rates?.bottleneck);
  const ahead = nodes.find((node) => node.stats?.watermark > Date.now() + HOUR);
  const waiting = (node) => {
    const inputs = job.edges.filter((edge) => edge.to === node.name && edge.port === "broadcast");
    return html`
      <${Notice} kind="warn">
        ${link(node.name)} is waiting for its broadcast input to load (${inputs.map((edge) => streamParts(edge.from)[0]).join(", ")}).
        ${" "}Until then its data stays at the source.
      <//>`;
  };
  return html`
    ${nodes.filter((node) => isWaiting(job, node)).map(waiting)}
    ${
      ahead &&
      job.state === "running" &&
      html`
      <${Notice} kind="warn">
        The watermark of ${link(ahead.name)} is in the future, at ${dateTime(ahead.stats.watermark)}. A record with a wrong time makes all that follow it late.
      <//>`
    }
    ${slow && html`<${Notice} kind="bad">${link(slow.name)} is the bottleneck: it is ${percent(slow.rates.busy)} busy. ${cause(slow)}<//>`}
    ${
      !slow &&
      nodes.some(isHeldBack) &&
      html`
      <${Notice} kind="warn">
        Input is held back, and no one operator is the cause. The time goes to decoding, encoding or checkpoints, or is spread over many operators.
      <//>`
    }`;
}

export function Overview({ job, samples, history }) {
  const figures = Object.fromEntries(Object.entries(FIGURES).map(([name, figure]) => [name, figure(job)]));
  const lines = (read, ...kinds) => {
    const [nodes, size] = [nodesOf(job, ...kinds), (node) => (node.rates ? read(node.rates) : 0)];
    const largest = nodes.toSorted((a, b) => size(b) - size(a)).slice(0, MOST_LINES);
    return Object.fromEntries(nodes.filter((node) => largest.includes(node)).map(({ name }) => [name, of(name, read)]));
  };
  const nodes = job.nodes.map((share) => share.node).join(", ") || undefined;
  const hint = useIsAdmin() && html`<small>Drop a <code>.wasm</code> file on an operator to try it</small>`;
  return html`
    <${Diagnosis} job=${job} />
    <${Card}>
      <${Facts} facts=${{ ...figures, Parallelism: job.parallelism, Memory: bytes(job.memory_bytes), Revision: job.revision, Nodes: nodes }} />
    <//>
    <${Card} title="Graph" aside=${hint}><${JobGraph} job=${job} /><//>
    <div class="charts">
      <${Chart} title="Records read and written" format=${rate} lines=${lines((it) => it.records, "source", "sink")} ...${{ samples, history }} />
      <${Chart} title="Busy time" format=${percent} lines=${lines((it) => it.busy, "operator", "sink")} ...${{ samples, history }} />
    </div>`;
}
