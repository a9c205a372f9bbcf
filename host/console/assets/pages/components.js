// Components, with their versions and schemas.

import { call, path, useAction, useGet } from "../api.js";
import { bytes, dateTime } from "../format.js";
import { html } from "../libraries/all.js";
import { jobLink } from "../nodes.js";
import { Card, Confirm, Empty, Loaded, Notice, Problem, Table, dropTarget, useIsAdmin } from "../ui.js";

export const reference = ({ name, version }) => `${name}@${version}`;

/** It is named after its file, as `penstock deploy` would name it. */
export function upload(file) {
  return call("PUT", path`components/${file.name.replace(/\.wasm$/, "").replace(/[^\w-]/g, "_")}`, file);
}

export function FilePicker({ onFile }) {
  const chosen = ({ target }) => {
    if (target.files.length) onFile(target.files[0]);
    target.value = "";
  };
  return html`
    <label class="drop" ...${dropTarget(onFile)}>
      <span>Drop a <code>.wasm</code> file here, or <u>choose one</u></span>
      <input type="file" accept=".wasm" onChange=${chosen} />
    </label>`;
}

function Schema({ of }) {
  const kinds = { input: of.inputs, output: of.outputs, parameter: of.params, state: of.states };
  const rows = [
    ...(of.key ? [["key", "", of.key]] : []),
    ...Object.entries(kinds).flatMap(([kind, types]) => Object.entries(types).map((entry) => [kind, ...entry])),
    ...of.counters.map((name) => ["counter", name, ""]),
  ];
  const columns = { Part: (row) => row[0], Name: (row) => row[1], Type: (row) => html`<code>${row[2]}</code>` };
  return html`<h3>${of.name} <small>${of.kind}</small></h3><div class="schema"><${Table} rows=${rows} columns=${columns} /></div>`;
}

function Version({ component, isLatest, jobs, onDelete }) {
  const name = reference(component);
  const users = jobs.filter((job) => Object.values(job.components).includes(name));
  return html`
    <details open=${isLatest}>
      <summary>
        <strong>${name}</strong>
        <span class="muted">${dateTime(component.uploaded)} · ${bytes(component.bytes)} · ${component.digest.slice(0, 19)}</span>
        ${users.length > 0 && html`<span class="badge running">in use</span>`}
      </summary>
      ${component.functions.map((it) => html`<${Schema} of=${it} />`)}
      <div class="row">
        ${users.length > 0 && html`Used by ${users.map((job) => html`<a href=${jobLink(job)}>${job.name}</a>`)}`}
        ${
          useIsAdmin() &&
          !users.length &&
          html`
          <${Confirm} label="Delete" title="Delete ${name}?" isDangerous onConfirm=${() => onDelete(name)}>
            <p>No job can roll back to it afterwards.</p>
          <//>`
        }
      </div>
    </details>`;
}

export function ComponentsPage() {
  const [components, jobs, action] = [useGet("components", 5000), useGet("jobs", 5000).data ?? [], useAction()];
  const run = (act) => action.run(() => act().finally(components.refresh));
  const remove = (name) => run(() => call("DELETE", path`components/${name}`));
  const card = ([name, versions]) => html`
    <${Card} key=${name} title=${name}>
      ${versions.toReversed().map((it, index) => html`<${Version} key=${it.version} component=${it} isLatest=${!index} jobs=${jobs} onDelete=${remove} />`)}
    <//>`;
  return html`
    <h1>Components</h1>
    ${useIsAdmin() && html`<${FilePicker} onFile=${(file) => run(() => upload(file))} />`}
    ${action.isBusy && html`<${Notice}>Working…<//>`}
    ${action.result && html`<${Notice} kind="good">It is on the server as ${reference(action.result)}.<//>`}
    <${Problem} error=${action.error} />
    <${Loaded} from=${components}>
      ${(all) => (all.length ? [...Map.groupBy(all, (it) => it.name)].map(card) : html`<${Card}><${Empty}>No components yet. <code>penstock build</code> makes one.<//><//>`)}
    <//>`;
}
