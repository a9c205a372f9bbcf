// The pieces that pages share. Preact shows every value as text.

import { createContext, html, useContext, useRef } from "./libraries/all.js";

export const Caller = createContext();

export const useIsAdmin = () => useContext(Caller).scope === "admin";

export const Badge = ({ kind, children }) => html`<span class="badge ${kind}">${children ?? kind}</span>`;

export const Empty = ({ children }) => html`<p class="empty">${children}</p>`;

export const Problem = ({ error }) =>
  error && html`<pre class="notice bad" role="alert">${error.message ?? error}</pre>`;

export const Notice = ({ kind = "", children }) => html`<p class="notice ${kind}" role="status">${children}</p>`;

export const Json = ({ value, indent }) => html`<pre class="data">${JSON.stringify(value, null, indent)}</pre>`;

export const Card = ({ title, aside, children }) => html`
  <section class="card">
    ${title && html`<header><h2>${title}</h2>${aside}</header>`}
    ${children}
  </section>`;

/** Shows what `useGet` has given. The child is a function of its data. */
export const Loaded = ({ from: { data, error }, children }) => html`
  <${Problem} error=${error} />
  ${data ? children(data) : !error && html`<${Empty}>Loading…<//>`}`;

/** `columns` has a function of the row under each title. A title that begins with `>` is of numbers. */
export function Table({ rows, columns, empty }) {
  if (!rows.length) return html`<${Empty}>${empty}<//>`;
  const all = Object.entries(columns).filter(([, cell]) => cell);
  const kind = (title) => (title.startsWith(">") ? "number" : undefined);
  return html`
    <div class="scroll">
      <table>
        <thead><tr>${all.map(([title]) => html`<th scope="col" class=${kind(title)}>${title.replace(">", "")}</th>`)}</tr></thead>
        <tbody>
          ${rows.map((row) => html`<tr>${all.map(([title, cell]) => html`<td class=${kind(title)}>${cell(row)}</td>`)}</tr>`)}
        </tbody>
      </table>
    </div>`;
}

export const Facts = ({ facts }) => html`
  <dl class="facts">
    ${Object.entries(facts).map(([name, value]) => value !== undefined && html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;

export const Meter = ({ share, text }) =>
  html`<span class="meter"><meter value=${share} aria-hidden="true" />${text}</span>`;

/** `tabs` has a title and a view under each name. The first is at `base` itself. */
export function Tabs({ base, tabs, chosen, props }) {
  const all = Object.entries(tabs).filter(([, tab]) => tab);
  const [current, [, View]] = all.find(([name]) => name === chosen) ?? all[0];
  const link = ([name, [title]], index) =>
    html`<a href=${index ? `${base}/${name}` : base} aria-current=${name === current ? "page" : undefined}>${title}</a>`;
  return html`<nav class="tabs" aria-label="Sections">${all.map(link)}</nav><${View} ...${props} />`;
}

/** `onSubmit` gets the fields by name, with the value of the button that was pressed as `action`. */
export function Form({ onSubmit, children, ...rest }) {
  const submit = (event) => {
    event.preventDefault();
    onSubmit(Object.fromEntries(new FormData(event.target, event.submitter)));
  };
  return html`<form onSubmit=${submit} ...${rest}>${children}</form>`;
}

/** A button that asks first. The children explain, and may hold fields. */
export function Confirm({ label, title, onConfirm, disabled, isDangerous, children }) {
  const dialog = useRef();
  const confirm = (fields) => {
    dialog.current.close();
    onConfirm(fields);
  };
  return html`
    <button disabled=${disabled} onClick=${() => dialog.current.showModal()}>${label}</button>
    <dialog ref=${dialog} aria-label=${title}>
      <${Form} onSubmit=${confirm}>
        <h2>${title}</h2>
        ${children}
        <div class="row end">
          <button type="button" onClick=${() => dialog.current.close()}>Cancel</button>
          <button class=${isDangerous ? "danger" : "primary"}>${label}</button>
        </div>
      <//>
    </dialog>`;
}

/** The handlers that let an element take a dropped file. */
export function dropTarget(onFile) {
  const mark = (isOver) => (event) => {
    event.preventDefault();
    event.currentTarget.toggleAttribute("data-over", isOver);
    if (event.type === "drop" && event.dataTransfer.files.length) onFile(event.dataTransfer.files[0]);
  };
  return { onDragOver: mark(true), onDragLeave: mark(false), onDrop: mark(false) };
}

const OUTCOMES = {
  swap: "It has been swapped while it ran.",
  restart: "It has been restarted from a checkpoint.",
  store: "It will take the change up when it runs again.",
  none: "Nothing has changed, since it was like that already.",
};

/** What a change has done, for as long as it is the latest. */
export const Outcome = ({ job, changed }) =>
  changed?.revision >= job.revision &&
  html`<${Notice} kind=${changed.action === "none" ? "" : "good"}>The job is at revision ${changed.revision}. ${OUTCOMES[changed.action]}<//>`;
