// An operator's keyed and broadcast state.

import { path, query, useGet } from "../api.js";
import { count, dateTime } from "../format.js";
import { html, useEffect, useRef, useState } from "../libraries/all.js";
import { nodeLink } from "../nodes.js";
import { Card, Empty, Facts, Form, Json, Loaded, Notice, Table } from "../ui.js";

/** As the API takes it. */
export const keyText = (key) => (typeof key === "string" ? key : JSON.stringify(key));

const json = (value) => html`<${Json} value=${value} />`;

function Found({ found }) {
  const { timers, windows } = found;
  const states = { State: ([name]) => name, Value: ([, value]) => json(value) };
  return html`
    <${Facts} facts=${{ Key: json(found.key), Subtask: count(found.subtask), "Key group": found.key_group, "As of checkpoint": found.checkpoint }} />
    ${
      windows.length
        ? html`<${Table} rows=${windows} columns=${{ From: (it) => dateTime(it.start), To: (it) => dateTime(it.end), Accumulator: (it) => json(it.value) }} />`
        : html`<${Table} rows=${Object.entries(found.state)} columns=${states} empty="This key has no state." />`
    }
    ${timers.length > 0 && html`<${Table} rows=${timers} columns=${{ Timer: (it) => `${it.clock} time`, Due: (it) => dateTime(it.time) }} />`}
    ${found.cut_short && html`<${Notice}>Only the first 1,000 items of each are shown.<//>`}`;
}

function Keyed({ job, node, stateKey, url }) {
  const found = useGet(stateKey !== undefined && url + path`/state?key=${stateKey}`);
  const field = useRef();
  useEffect(() => void (stateKey !== undefined && (field.current.value = stateKey)), [stateKey]);
  const look = ({ key }) =>
    key === stateKey ? found.refresh() : (location.hash = nodeLink(job, node.name) + path`/state/${key}`);
  return html`
    <${Card} title="Keyed state">
      <${Form} class="row" onSubmit=${look}>
        <input ref=${field} name="key" aria-label="Key" placeholder="A key, as text or JSON" />
        <button>Look up</button>
      <//>
      ${
        stateKey === undefined
          ? html`<${Empty}>Enter a key to see its state, timers and subtask.<//>`
          : html`<${Loaded} from=${found}>${(found) => html`<${Found} found=${found} />`}<//>`
      }
    <//>`;
}

function Broadcast({ url }) {
  const [{ key, starts }, set] = useState({ starts: [] });
  const page = useGet(`${url}/broadcast${query({ key, from: starts.at(-1), limit: 50 })}`);
  const columns = { State: (it) => it.state, Key: (it) => json(it.key), Value: (it) => json(it.value) };
  const show = ({ entries, next }) => html`
    <${Table} rows=${entries} columns=${columns} empty=${key ? "There is no entry under this key." : "It is empty."} />
    ${
      (starts.length > 0 || next !== null) &&
      html`
      <div class="row end">
        <button disabled=${!starts.length} onClick=${() => set({ starts: starts.slice(0, -1) })}>Previous</button>
        <button disabled=${next === null} onClick=${() => set({ starts: [...starts, next] })}>Next</button>
      </div>`
    }`;
  return html`
    <${Card} title="Broadcast state">
      <${Form} class="row" onSubmit=${({ key }) => [set({ key, starts: [] }), page.refresh()]}>
        <input name="key" aria-label="Broadcast key" placeholder="All keys" />
        <button>Find</button>
      <//>
      <${Loaded} from=${page}>${show}<//>
    <//>`;
}

export function State(props) {
  const { job, node } = props;
  const url = path`jobs/${job.name}/operators/${node.name}`;
  return html`<div class="charts"><${Keyed} url=${url} ...${props} />${node.spec.broadcast && html`<${Broadcast} url=${url} />`}</div>`;
}
