// All jobs at a glance.

import { useGet } from "../api.js";
import { NONE, ago, count, lagOf, rate, sum } from "../format.js";
import { html } from "../libraries/all.js";
import { isWaiting, jobLink, nodesOf } from "../nodes.js";
import { Badge, Card, Loaded, Table, useIsAdmin } from "../ui.js";

const flow = (kind) => (job) => rate(job.rates && sum(nodesOf(job, kind), (node) => node.rates?.records));

/** The sum in each unit. A job that does not run knows it only of its `http:` sources. */
function lag(job) {
  const isKnown = (node) => Number.isInteger(node.stats?.lag) && (job.state === "running" || node.spec.url === "http:");
  const byUnit = Map.groupBy(nodesOf(job, "source").filter(isKnown), (node) => lagOf(node.spec));
  return [...byUnit].map(([format, nodes]) => format(sum(nodes, (node) => node.stats.lag))).join(", ") || NONE;
}

/** The same figures head a job's own page. */
export const FIGURES = {
  Read: flow("source"),
  Written: flow("sink"),
  Lag: lag,
  "Last checkpoint": (job) => ago(job.stats?.recent_checkpoints[0]?.time),
  "Dead letters in this run": (job) => count(job.stats && sum(nodesOf(job), (node) => node.stats?.dead_letters)),
};

function Trouble({ job }) {
  const waiting = nodesOf(job, "operator").find((node) => isWaiting(job, node));
  if (job.error) return html`<span class="clipped bad">${job.error}</span>`;
  if (job.rolled_back) return html`<span class="clipped warn">Rolled back: ${job.rolled_back}</span>`;
  if (waiting) return html`<span class="warn">${waiting.name} is waiting for its broadcast input</span>`;
  const failing = nodesOf(job).find((node) => node.rates?.dead_letters > 0);
  if (failing && !job.rates.bottleneck)
    return html`<span class="warn">${rate(failing.rates.dead_letters)} fail in ${failing.name}</span>`;
  return job.rates?.bottleneck ? html`<span class="warn">${job.rates.bottleneck} is the bottleneck</span>` : NONE;
}

export function JobsPage() {
  const columns = {
    Job: (job) => html`<a href=${jobLink(job)}><strong>${job.name}</strong></a>`,
    State: (job) => html`<${Badge} kind=${job.state} />`,
    ...Object.fromEntries(Object.entries(FIGURES).map(([title, figure]) => [`>${title}`, figure])),
    Trouble: (job) => html`<${Trouble} job=${job} />`,
  };
  const empty = html`No jobs yet. Send one with <code>penstock deploy</code>, or try <code>penstock serve --demo</code>.`;
  return html`
    <div class="row spread"><h1>Jobs</h1>${useIsAdmin() && html`<a class="button primary" href="#/new">New job</a>`}</div>
    <${Card}>
      <${Loaded} from=${useGet("jobs", 1000)}>${(jobs) => html`<${Table} rows=${jobs} columns=${columns} empty=${empty} />`}<//>
    <//>`;
}
