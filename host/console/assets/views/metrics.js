// One node's charts, and how its load is spread.

import { path, useGet } from "../api.js";
import { Chart, of } from "../chart.js";
import { bytes, count, dateTime, lagOf, percent, rate, seconds, sum } from "../format.js";
import { html } from "../libraries/all.js";
import { nodeLink } from "../nodes.js";
import { Card, Empty, Facts, Meter, Table } from "../ui.js";
import { keyText } from "./state.js";

const BARS = 256;

/** By title: its format, and a function of the node's rates for each line. */
function charts({ kind, spec, stats }) {
  if (kind === "sink")
    return { Records: [rate, { written: (it) => it.records }], "Busy time": [percent, { busy: (it) => it.busy }] };
  if (kind === "source") {
    return {
      Records: [rate, { read: (it) => it.records, "dead letters": (it) => it.dead_letters }],
      "Time held back": [percent, { "held back": (it) => it.back_pressure }],
      Lag: [lagOf(spec), { unread: (it) => it.lag }],
    };
  }
  const outputs = Object.keys(stats?.emitted ?? {}).map((name) => [
    name === "main" ? "out" : `.${name}`,
    (it) => it.emitted.find(({ output }) => output === name)?.records,
  ]);
  const subtasks = (stats?.subtasks ?? []).map((_, index) => [`subtask ${index}`, (it) => it.subtasks[index]?.busy]);
  const behind = (it, sample) => (it.watermark === null ? null : (sample.time - it.watermark) / 1000);
  return {
    Records: [rate, { in: (it) => it.records, ...Object.fromEntries(outputs) }],
    "Busy time": [percent, subtasks.length > 6 ? { "busiest subtask": (it) => it.busy } : Object.fromEntries(subtasks)],
    "Lookup latency": stats?.lookups && [
      seconds,
      { mean: (it) => it.lookup_seconds?.[0], "99% within": (it) => it.lookup_seconds?.[1] },
    ],
    "Watermark, behind the clock": stats?.watermark && [seconds, { behind }],
    "State in memory": !stats?.lookups && [bytes, { state: (it) => it.state_bytes }],
  };
}

function facts({ kind, stats }) {
  if (kind !== "operator")
    return { Records: count(stats.records), "Dead letters": kind === "source" ? count(stats.dead_letters) : undefined };
  const { lookups } = stats;
  return {
    "Records in": count(sum(stats.subtasks, (it) => it.records)),
    "Records out": count(stats.emitted.main ?? 0),
    "Dead letters": count(stats.dead_letters),
    ...(stats.watermark !== null && { Watermark: dateTime(stats.watermark), Late: count(stats.late) }),
    ...(lookups && {
      Waiting: count(lookups.pending),
      "Timed out": count(lookups.timed_out),
      Failed: count(lookups.failed),
    }),
    ...Object.fromEntries(Object.entries(stats.counters).map(([name, value]) => [`Counter ${name}`, count(value)])),
  };
}

const Subtask = ({ index }) => html`<span class="swatch series-${index % 6}" /> ${index}`;

/** Each bar is a run of groups, in the colours of their subtasks. */
function Groups({ load }) {
  const heights = new Array(BARS).fill(0);
  const parts = load.groups.map((it) => {
    const bar = Math.floor((it.group * BARS) / load.key_groups);
    return { ...it, bar, top: (heights[bar] += it.share) };
  });
  const most = Math.max(...heights);
  const part = ({ bar, top, share, group, subtask }) => html`
    <rect class="series-${subtask % 6}" x=${bar} y=${1 - top / most} width="0.9" height=${share / most}>
      <title>Group ${group}, on subtask ${subtask}: ${percent(share)}</title>
    </rect>`;
  return html`
    <small>The tallest bar has ${percent(most)} of the recent records. Colours are subtasks.</small>
    <svg class="groups" viewBox="0 0 ${BARS} 1" preserveAspectRatio="none" role="img" aria-label="Load by key group">${parts.map(part)}</svg>
    <div class="row spread"><small>group 0</small><small>${load.key_groups - 1}</small></div>`;
}

function Keys({ job, node }) {
  const load = useGet(job.state === "running" && path`jobs/${job.name}/operators/${node.name}/load`, 2000).data;
  const columns = {
    Key: ({ key }) =>
      html`<a href="${nodeLink(job, node.name)}/state/${encodeURIComponent(keyText(key))}"><code>${JSON.stringify(key)}</code></a>`,
    Subtask: ({ subtask }) => html`<${Subtask} index=${subtask} />`,
    "Share of records": ({ share }) => html`<${Meter} share=${share} text=${percent(share)} />`,
  };
  const none = "No recent records.";
  return (
    load &&
    html`
    <div class="charts">
      <${Card} title="Load by key group" aside=${html`<small>Groups moved to even it out: ${count(node.stats.key_groups_moved)}</small>`}>
        ${load.groups.length ? html`<${Groups} load=${load} />` : html`<${Empty}>${none}<//>`}
      <//>
      <${Card} title="Hot keys"><${Table} rows=${load.keys.slice(0, 6)} columns=${columns} empty=${none} /><//>
    </div>`
  );
}

function Subtasks({ node: { stats, rates } }) {
  const columns = {
    Subtask: (index) => html`<${Subtask} index=${index} />`,
    Busy: (index) =>
      html`<${Meter} share=${rates?.subtasks[index]?.busy ?? 0} text=${percent(rates?.subtasks[index]?.busy)} />`,
    ">Rate": (index) => rate(rates?.subtasks[index]?.records),
    ">Records": (index) => count(stats.subtasks[index].records),
    ">Keys in memory": (index) => count(stats.subtasks[index].keys),
    ">State": (index) => bytes(stats.subtasks[index].state_bytes),
  };
  return html`<${Card} title="Subtasks"><${Table} rows=${[...stats.subtasks.keys()]} columns=${columns} /><//>`;
}

export function Metrics({ job, node, samples, history }) {
  if (!node.stats) return html`<${Card}><${Empty}>There are no figures until the job runs.<//><//>`;
  const chart = ([title, [format, reads]]) => {
    const lines = Object.fromEntries(Object.entries(reads).map(([label, read]) => [label, of(node.name, read)]));
    return html`<${Chart} key=${title} ...${{ title, format, lines, samples, history }} />`;
  };
  const isKeyed = node.spec.key_by || node.stats.subtasks?.some((it) => it.keys > 0);
  return html`
    <${Card}><${Facts} facts=${facts(node)} /><//>
    <div class="charts">${Object.entries(charts(node))
      .filter(([, it]) => it)
      .map(chart)}</div>
    ${node.kind === "operator" && html`<${Subtasks} node=${node} />`}
    ${isKeyed && html`<${Keys} job=${job} node=${node} />`}`;
}
