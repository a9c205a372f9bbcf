// A job's revisions, and the way back to one.

import { call, path, useAction } from "../api.js";
import { dateTime } from "../format.js";
import { html } from "../libraries/all.js";
import { Badge, Card, Confirm, Outcome, Problem, Table, useIsAdmin } from "../ui.js";

function* settings(value, name) {
  if (value?.constructor !== Object) return yield [name, JSON.stringify(value)];
  for (const [key, inner] of Object.entries(value)) yield* settings(inner, name ? `${name}.${key}` : key);
}

/** What differs between two revisions, a line for each key. */
function Changes({ from, to }) {
  const flat = ({ definition, components }) => {
    const pinned = Object.entries(components).map(([name, it]) => [`operator.${name}.component`, it]);
    return new Map([...settings(definition), ...pinned]);
  };
  const [old, now] = [from ? flat(from) : new Map(), flat(to)];
  const keys = [...new Set([...old.keys(), ...now.keys()])].filter((key) => old.get(key) !== now.get(key));
  const line = (key) =>
    `${key.replace(/^(source|operator|lookup|sink)\./, "")}: ${from ? `${old.get(key) ?? "none"} → ` : ""}${now.get(key) ?? "none"}`;
  return html`<pre class="data">${keys
    .filter((key) => from || key.endsWith(".component"))
    .map(line)
    .join("\n")}</pre>`;
}

export function History({ job, history = [], refresh }) {
  const [action, isAdmin] = [useAction(), useIsAdmin()];
  const rollBack = (to) => action.run(() => call("POST", path`jobs/${job.name}/rollback`, { to }).finally(refresh));
  const back = (it) => html`
    <${Confirm} key=${it.revision} label="Roll back" title="Roll back to revision ${it.revision}?" disabled=${action.isBusy} onConfirm=${() => rollBack(it.revision)}>
      <${Changes} from=${job} to=${it} />
      <p>State and parallelism are kept, and output that has been committed stands.</p>
    <//>`;
  const columns = {
    Revision: (it) => html`<strong>#${it.revision}</strong>`,
    Time: (it) => dateTime(it.time),
    Cause: (it) => html`${it.cause} <small>${it.detail}</small>`,
    Changes: (it) => html`<${Changes} from=${history[history.indexOf(it) + 1]} to=${it} />`,
    "> ": (it) => (it.revision === job.revision ? html`<${Badge} kind="running">current<//>` : isAdmin && back(it)),
  };
  return html`
    <${Problem} error=${action.error} />
    <${Outcome} job=${job} changed=${action.result} />
    <${Card}><${Table} rows=${history} columns=${columns} empty="Loading…" /><//>`;
}
