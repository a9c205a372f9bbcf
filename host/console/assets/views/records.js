// A live sample of what goes into a node, and what comes out.

import { path, useEvents } from "../api.js";
import { html, useState } from "../libraries/all.js";
import { streamParts } from "../nodes.js";
import { Card, Empty, Problem } from "../ui.js";

function Sample({ job, title, streams }) {
  const [[chosen, choose], [isFrozen, freeze]] = [useState(streams[0]), useState(false)];
  const picker = html`
    <span class="row">
      <select aria-label="${title} stream" value=${chosen} onChange=${(event) => choose(event.target.value)}>
        ${streams.map((stream) => html`<option>${stream}</option>`)}
      </select>
      <button aria-pressed=${isFrozen} onClick=${() => freeze(!isFrozen)}>${isFrozen ? "Go on" : "Freeze"}</button>
    </span>`;
  return html`<${Card} title=${title} aside=${picker}><${Lines} key=${chosen} job=${job} stream=${chosen} isFrozen=${isFrozen} /><//>`;
}

function Lines({ job, stream, isFrozen }) {
  const { events, error } = useEvents(!isFrozen && path`jobs/${job.name}/tap/${stream}`, 25);
  const none = job.state === "running" ? "Waiting for a record…" : `The job is ${job.state}, so no records flow.`;
  return html`
    <${Problem} error=${error} />
    ${events.length ? html`<ol class="lines">${events.map((text) => html`<li>${text}</li>`)}</ol>` : html`<${Empty}>${none}<//>`}`;
}

export function Records({ job, node }) {
  const edges = job.edges
    .filter((edge) => edge.to === node.name)
    .sort((a, b) => (a.port === "broadcast") - (b.port === "broadcast"));
  const sides = {
    Input: edges.map((edge) => edge.from),
    Output: job.streams.filter((it) => streamParts(it)[0] === node.name),
  };
  return html`
    <div class="charts">
      ${Object.entries(sides).map(([title, streams]) => streams.length > 0 && html`<${Sample} ...${{ job, title, streams }} />`)}
    </div>
    <p class="muted">A sample of up to 200 records a second, with the newest first.</p>`;
}
