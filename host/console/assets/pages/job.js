// One job: its state, its controls, and its sections.

import { call, path, useAction, useGet, useSamples } from "../api.js";
import { html, useEffect } from "../libraries/all.js";
import { jobLink } from "../nodes.js";
import { Badge, Card, Confirm, Json, Loaded, Notice, Problem, Tabs, useIsAdmin } from "../ui.js";
import { Checkpoints } from "../views/checkpoints.js";
import { History } from "../views/history.js";
import { Errors, Logs } from "../views/logs.js";
import { Overview } from "../views/overview.js";
import { NodePage } from "./node.js";

const TABS = {
  overview: ["Overview", Overview],
  history: ["History", History],
  checkpoints: ["Checkpoints", Checkpoints],
  errors: ["Errors", Errors],
  logs: ["Logs", Logs],
  definition: ["Definition", ({ job }) => html`<${Card}><${Json} value=${job.definition} indent=${2} /><//>`],
};

function Controls({ job, action, refresh }) {
  const [url, disabled] = [path`jobs/${job.name}`, action.isBusy];
  const post = (what, body) => action.run(() => call("POST", `${url}/${what}`, body).finally(refresh));
  const remove = ({ force }) =>
    action.run(() => call("DELETE", `${url}?force=${Boolean(force)}`).then(() => (location.hash = "#/")));
  const isLive = ["starting", "running", "restarting"].includes(job.state);
  return html`
    <div class="row">
      ${isLive && html`<button disabled=${disabled} onClick=${() => post("pause")}>Pause</button>`}
      ${!isLive && job.state !== "finished" && html`<button class="primary" disabled=${disabled} onClick=${() => post("resume")}>Resume</button>`}
      <${Confirm} label="Rescale" title="Rescale ${job.name}" disabled=${disabled} onConfirm=${(it) => post("rescale", { parallelism: Number(it.parallelism) })}>
        <p>${isLive ? "The job restarts from a checkpoint, and nothing is lost." : "It takes effect when the job next runs."}</p>
        <label>Parallelism <input name="parallelism" type="number" min="1" max="256" required defaultValue=${job.parallelism} /></label>
      <//>
      ${
        isLive || job.state === "paused"
          ? html`
          <${Confirm} key="stop" label="Stop" title="Stop ${job.name}?" isDangerous disabled=${disabled} onConfirm=${() => post("stop")}>
            <p>It takes a checkpoint, and can be resumed. Meanwhile its <code>http:</code> sources refuse lines.</p>
          <//>`
          : html`
          <${Confirm} key="delete" label="Delete" title="Delete ${job.name}?" isDangerous disabled=${disabled} onConfirm=${remove}>
            <p>Its state and history go for good. Its output stays.</p>
            <label class="check"><input type="checkbox" name="force" /> Delete its savepoints and unread lines too</label>
          <//>`
      }
    </div>`;
}

export function JobPage({ name, rest: [section, ...rest] }) {
  const [view, samples, action, isAdmin] = [
    useGet(path`jobs/${name}`, 1000),
    useSamples(name),
    useAction(),
    useIsAdmin(),
  ];
  const history = useGet(path`jobs/${name}/history`, 15_000);
  useEffect(history.refresh, [view.data?.revision]);
  const show = (job) => {
    const props = { job, samples, history: history.data, refresh: view.refresh };
    const notices = html`
      <${Problem} error=${action.error} />
      <${Problem} error=${!view.error && history.error} />
      <${Problem} error=${job.error} />
      ${job.rolled_back && html`<${Notice} kind="warn">A swap failed and was rolled back: ${job.rolled_back}<//>`}`;
    if (section === "nodes") return html`<${NodePage} key=${rest[0]} rest=${rest} notices=${notices} ...${props} />`;
    return html`
      <div class="row spread">
        <h1>${job.name} <${Badge} kind=${job.state} /></h1>
        ${isAdmin && html`<${Controls} job=${job} action=${action} refresh=${view.refresh} />`}
      </div>
      ${notices}
      <${Tabs} base=${jobLink(job)} tabs=${TABS} chosen=${section} props=${props} />`;
  };
  return html`<${Loaded} from=${view}>${show}<//>`;
}
