// Creates a job from its file.

import { call, path, query, useAction } from "../api.js";
import { html } from "../libraries/all.js";
import { jobLink } from "../nodes.js";
import { Empty, Form, Notice, Problem, useIsAdmin } from "../ui.js";

const OUTLINE = `[source.events]
url = "http:"

[operator.process]
component = "NAME@1"
input = "events"

[sink.out]
input = "process"
url = "-"
`;

async function submit({ name, toml, savepoint, action }) {
  const put = (dry_run) => call("PUT", path`jobs/${name}` + query({ dry_run, from_savepoint: savepoint }), toml);
  // The same call would change a job that exists.
  if ((await put(true)).action !== "create") throw new Error(`There is a job named ${name} already.`);
  if (action === "create") location.hash = jobLink(await put(false));
  return true;
}

export function NewJobPage() {
  const action = useAction();
  if (!useIsAdmin()) return html`<${Empty}>A read-only token cannot create a job.<//>`;
  return html`
    <h1>New job</h1>
    <${Form} class="card stack" onSubmit=${(fields) => action.run(() => submit(fields))} onInput=${action.reset}>
      <div class="row">
        <label>Name <input name="name" required /></label>
        <label>Start from a savepoint (optional) <input name="savepoint" placeholder="JOB/SAVEPOINT" /></label>
      </div>
      <label>Job file <textarea name="toml" rows="18" required spellcheck=${false} defaultValue=${OUTLINE} /></label>
      <p class="muted">Name components that are <a href="#/components">on the server</a>.</p>
      <${Problem} error=${action.error} />
      ${action.result && html`<${Notice} kind="good">The job is ready to run.<//>`}
      <div class="row">
        <button name="action" value="check" disabled=${action.isBusy}>Check</button>
        <button name="action" value="create" class="primary" disabled=${action.isBusy}>Create</button>
      </div>
    <//>`;
}
