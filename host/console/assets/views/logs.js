// The logs, failures and dead letters of a job, or of one of its nodes.

import { path, useGet } from "../api.js";
import { clock } from "../format.js";
import { html, useState } from "../libraries/all.js";
import { Badge, Card, Loaded, Table } from "../ui.js";

const text = (value) => html`<pre class="data">${value}</pre>`;
const time = (line) => html`<time class="muted" title=${line.time}>${clock(line.time)}</time>`;
const isAbout = (node, message) => !node || message.startsWith(`${node.name}[`) || message.includes(`\`${node.name}\``);

export function Logs({ job, node }) {
  const [filter, setFilter] = useState("");
  const matches = ({ level, message }) =>
    isAbout(node, message) && `${level} ${message}`.toLowerCase().includes(filter.toLowerCase());
  const columns = {
    Time: time,
    Level: (line) => html`<${Badge} kind=${line.level} />`,
    Message: (line) => text(line.message),
  };
  const search = html`<input type="search" aria-label="Filter" placeholder="Filter" onInput=${(event) => setFilter(event.target.value)} />`;
  return html`
    <${Card} title="Newest first" aside=${search}>
      <${Loaded} from=${useGet(path`jobs/${job.name}/logs`, 2000)}>
        ${(lines) => html`<div class="log"><${Table} rows=${lines.filter(matches).reverse()} columns=${columns} empty=${filter ? "No line matches." : "There are no recent lines."} /></div>`}
      <//>
    <//>`;
}

export function Errors({ job, node }) {
  const isOwn = (error) => (error.node && node ? error.node === node.name : isAbout(node, error.reason));
  const columns = {
    Time: time,
    Reason: (error) => html`${!error.node && html`<${Badge} kind="failed">job failure<//>`}${text(error.reason)}`,
    Record: (error) => html`${error.record && text(error.record)}<small>${error.position}</small>`,
  };
  const hasOutput = !node || node.spec.on_error === "dead-letter";
  const empty = hasOutput
    ? node
      ? "None of the job's recent errors is of this node."
      : "Nothing has failed since the server started."
    : html`A bad record would stop the job, since this has no <code>on_error = "dead-letter"</code>.`;
  return html`
    <${Card} title="Newest first" aside=${html`<small>The job's last 100. <code>penstock replay</code> tries dead letters on a local build</small>`}>
      <${Loaded} from=${useGet(path`jobs/${job.name}/errors`, 2000)}>
        ${(errors) => html`<${Table} rows=${errors.filter(isOwn).reverse()} columns=${columns} empty=${empty} />`}
      <//>
    <//>`;
}
