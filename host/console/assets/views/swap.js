// Tries another version of an operator: the check, a shadow run, and the swap.

import { call, parse, path, query, useAction, useGet } from "../api.js";
import { count, percent } from "../format.js";
import { html, useEffect, useState } from "../libraries/all.js";
import { nodeLink } from "../nodes.js";
import { FilePicker, reference, upload } from "../pages/components.js";
import { Card, Empty, Facts, Form, Json, Notice, Outcome, Problem, Table, useIsAdmin } from "../ui.js";

const VERDICTS = {
  swap: ["good", "Compatible. It can take over while the job runs, from the state that there is."],
  restart: ["warn", "Compatible, but the job must restart from a checkpoint to take it up"],
  store: ["warn", "Compatible. The job is not running, and will take it up when it does."],
  none: ["", "The operator runs this already."],
};

let dropped;

/** For a file that was dropped on the graph. */
export function offerFile(job, operator, file) {
  [dropped, location.hash] = [file, `${nodeLink(job, operator)}/swap`];
}

function Effect({ of: { emitted, error } }) {
  const line = ({ output, record }) =>
    html`<div class="row">${output && output !== "main" && html`<small>${output}</small>`}<${Json} value=${record} /></div>`;
  return error
    ? html`<pre class="data bad">${error}</pre>`
    : emitted.length
      ? emitted.map(line)
      : html`<span class="muted">nothing</span>`;
}

function Report({ report }) {
  const { equal, different, failed, examples } = report;
  const columns = {
    Input: (it) => html`<${Json} value=${it.input} />`,
    "Live version": (it) => html`<${Effect} of=${it.live} />`,
    Candidate: (it) => html`<${Effect} of=${it.candidate} />`,
  };
  return html`
    ${report.ended && html`<${Notice} kind="warn">The run has ended: ${report.ended}<//>`}
    <${Facts} facts=${{ Candidate: report.component, Same: count(equal), Different: count(different), "Failed only in the candidate": count(failed), "Share of keys": percent(report.sample) }} />
    <${Table} rows=${examples} columns=${columns} empty=${equal ? "No difference so far." : "Waiting for records…"} />`;
}

function Options({ onSubmit, onInput }) {
  return html`
    <details>
      <summary>Function, parameters and state</summary>
      <${Form} class="row" onSubmit=${onSubmit} onInput=${onInput}>
        <label>Function <input name="function" placeholder="The same" /></label>
        <label>Parameters to change <input name="params" placeholder='{"limit": 500}' /></label>
        <label>State that may be dropped <input name="drop_state" placeholder="OPERATOR.STATE" /></label>
        <label class="check"><input type="checkbox" name="force" value="true" /> Even if it cannot read a recent record</label>
        <button>Check again</button>
      <//>
    </details>`;
}

function Candidate({ job, node, url, shadow, act }) {
  const [components, check, [choice, setChoice]] = [useGet("components"), useAction(), useState({})];
  const choose = (next, file) =>
    check.run(async () => {
      act.reset();
      if (file) next = { ...next, component: reference(await upload(file).finally(components.refresh)) };
      setChoice(next);
      const body = {
        component: next.component || undefined,
        function: next.function || undefined,
        params: parse(next.params || "{}"),
      };
      const how = { drop_state: next.drop_state, force: next.force };
      return { body, how, ...(await call("PUT", `${url}/component${query({ ...how, dry_run: true })}`, body)) };
    });
  useEffect(() => {
    if (dropped) choose({}, dropped);
    dropped = undefined;
  }, []);
  const { body, how, action, reason } = check.result ?? {};
  const start = () => act.run(() => call("PUT", `${url}/shadow`, body).then(() => [check.reset(), shadow.refresh()]));
  const swap = () =>
    act.run(() => call("PUT", `${url}/component${query(how)}`, body).then((changed) => (check.reset(), changed)));
  const edit = ({ currentTarget }) => {
    setChoice({ component: choice.component, ...Object.fromEntries(new FormData(currentTarget)) });
    check.reset();
  };
  const current = job.components[node.name];
  return html`
    <${Card} title="1. Choose a version">
      <div class="row">
        <${FilePicker} onFile=${(file) => choose(choice, file)} />
        <label>
          Or one on the server
          <select value=${choice.component ?? current} onChange=${(event) => choose({ ...choice, component: event.target.value })}>
            ${(components.data ?? []).map(reference).map((it) => html`<option value=${it}>${it}${it === current && " (live)"}</option>`)}
          </select>
        </label>
      </div>
      <${Options} onSubmit=${(fields) => choose({ component: choice.component, ...fields })} onInput=${edit} />
    <//>
    <${Card} title="2. Check it">
      <${Problem} error=${check.error} />
      ${
        action
          ? html`<${Notice} kind=${VERDICTS[action][0]}>${body.component && html`<strong>${body.component}: </strong>`}${VERDICTS[action][1]}${reason && `: ${reason}.`}<//>`
          : !check.error &&
            html`<${Empty}>${check.isBusy ? "Checking…" : "Its types, parameters and stored state are checked once you choose."}<//>`
      }
      <div class="row">
        <button class="primary" disabled=${action !== "swap" || how.drop_state || how.force || act.isBusy} onClick=${start}>Run in shadow</button>
        <button disabled=${!action || action === "none" || act.isBusy} onClick=${swap}>Swap now</button>
      </div>
    <//>`;
}

export function Swap({ job, node, refresh }) {
  const url = path`jobs/${job.name}/operators/${node.name}`;
  const [shadow, act, isAdmin] = [useGet(`${url}/shadow`, 1000), useAction(), useIsAdmin()];
  const end = (method, rest) => act.run(() => call(method, `${url}/shadow${rest}`).finally(shadow.refresh));
  useEffect(refresh, [act.result]);
  const controls =
    isAdmin &&
    shadow.data &&
    html`
    <span class="row">
      <button disabled=${act.isBusy} onClick=${() => end("DELETE", "")}>Discard</button>
      <button class="primary" disabled=${act.isBusy} onClick=${() => end("POST", "/promote")}>Swap to ${shadow.data.component}</button>
    </span>`;
  return html`
    ${isAdmin && html`<div class="charts"><${Candidate} key=${job.revision} ...${{ job, node, url, shadow, act }} /></div>`}
    <${Problem} error=${act.error} />
    <${Outcome} job=${job} changed=${act.result} />
    <${Card} title=${isAdmin ? "3. Compare it in shadow" : "Shadow run"} aside=${controls}>
      ${
        shadow.data
          ? html`<${Report} report=${shadow.data} />`
          : html`<${Empty}>No shadow run. One gives a candidate the live input and a copy of the state, and writes nothing.<//>`
      }
    <//>`;
}
