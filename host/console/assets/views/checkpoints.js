// A job's checkpoints and savepoints.

import { call, path, useAction, useGet } from "../api.js";
import { ago, bytes, dateTime, seconds } from "../format.js";
import { html } from "../libraries/all.js";
import { Card, Confirm, Form, Loaded, Problem, Table, useIsAdmin } from "../ui.js";

const CHECKPOINT = {
  Number: (it) => it.number,
  Time: (it) => ago(it.time),
  ">Took": (it) => seconds(it.seconds),
  ">Written": (it) => bytes(it.new_bytes),
  ">Size": (it) => bytes(it.bytes),
};

export function Checkpoints({ job }) {
  const url = path`jobs/${job.name}`;
  const [savepoints, action, isAdmin] = [useGet(`${url}/savepoints`), useAction(), useIsAdmin()];
  const run = (method, rest, body) =>
    action.run(() => call(method, `${url}/savepoints${rest}`, body).finally(savepoints.refresh));
  const columns = {
    Name: (it) => html`<strong>${it.name}</strong>`,
    Time: (it) => dateTime(it.time),
    ">Checkpoint": (it) => it.checkpoint,
    ">Size": (it) => bytes(it.bytes),
    "> ":
      isAdmin &&
      ((it) =>
        html`<${Confirm} key=${it.name} label="Delete" title="Delete the savepoint ${it.name}?" isDangerous onConfirm=${() => run("DELETE", path`/${it.name}`)} />`),
  };
  const take =
    isAdmin &&
    html`
    <${Form} class="row" onSubmit=${(fields) => run("POST", "", fields)}>
      <input name="name" aria-label="Savepoint name" placeholder="Name" required />
      <button disabled=${action.isBusy}>Take savepoint</button>
    <//>`;
  return html`
    <div class="charts">
      <${Card} title="Recent checkpoints">
        <${Loaded} from=${useGet(`${url}/checkpoints`, 2000)}>
          ${(all) => html`<${Table} rows=${all.slice(0, 15)} columns=${CHECKPOINT} empty="None yet. A job takes one when something has changed." />`}
        <//>
      <//>
      <${Card} title="Savepoints" aside=${take}>
        <${Problem} error=${action.error} />
        <${Loaded} from=${savepoints}>
          ${(all) => html`<${Table} rows=${all} columns=${columns} empty="None. A savepoint is a checkpoint that is kept, and a new job can start from it." />`}
        <//>
      <//>
    </div>`;
}
