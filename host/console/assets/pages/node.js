// One source, operator or sink.

import { html } from "../libraries/all.js";
import { jobLink, nodeLink, nodesOf } from "../nodes.js";
import { Badge, Empty, Tabs, useIsAdmin } from "../ui.js";
import { Errors, Logs } from "../views/logs.js";
import { Metrics } from "../views/metrics.js";
import { Diagnosis } from "../views/overview.js";
import { Records } from "../views/records.js";
import { State } from "../views/state.js";
import { Swap } from "../views/swap.js";

export function NodePage({ rest: [name, tab, key], notices, ...props }) {
  const [{ job }, isAdmin] = [props, useIsAdmin()];
  const node = nodesOf(job).find((node) => node.name === name);
  if (!node) return html`<${Empty}><a href=${jobLink(job)}>${job.name}</a> has no node named ${name}.<//>`;
  const isOperator = node.kind === "operator";
  const tabs = {
    metrics: ["Metrics", Metrics],
    records: ["Records", Records],
    state: isOperator && ["State", State],
    errors: node.kind !== "sink" && ["Dead letters", Errors],
    logs: ["Logs", Logs],
    swap: isOperator && [isAdmin ? "Swap" : "Shadow run", Swap],
  };
  return html`
    <h1>
      <a href=${jobLink(job)}>${job.name}</a> / ${name} <${Badge} kind=${job.state} />
      <small>${node.kind} · ${job.components[name] ?? node.spec.url}</small>
    </h1>
    ${notices}
    <${Diagnosis} job=${job} />
    <${Tabs} base=${nodeLink(job, name)} tabs=${tabs} chosen=${tab} props=${{ ...props, node, stateKey: key }} />`;
}
