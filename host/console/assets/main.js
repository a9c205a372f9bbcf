// Signs in, and chooses the page.

import { call, token, useAction } from "./api.js";
import { Palette } from "./chart.js";
import { html, render, useEffect, useRef, useState } from "./libraries/all.js";
import { ComponentsPage } from "./pages/components.js";
import { JobPage } from "./pages/job.js";
import { JobsPage } from "./pages/jobs.js";
import { NewJobPage } from "./pages/new-job.js";
import { Badge, Caller, Empty, Form, Problem } from "./ui.js";

const THEMES = ["auto", "light", "dark"];

function route() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return ["?"];
  }
}

function useRoute() {
  const [parts, set] = useState(route);
  useEffect(() => addEventListener("hashchange", () => set(route())), []);
  return parts;
}

function Theme() {
  const [theme, set] = useState(localStorage.getItem("theme") ?? "auto");
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
  const next = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
  return html`<button class="quiet" onClick=${() => set(next)}>Theme: ${theme}</button>`;
}

function SignIn({ action, onToken }) {
  const field = useRef();
  useEffect(() => field.current.focus(), []);
  return html`
    <${Form} class="card sign-in" onSubmit=${(fields) => onToken(fields.token.trim())}>
      <h1>Sign in</h1>
      <label>Token <input ref=${field} name="token" type="password" required pattern="\\s*[ -~]+\\s*" autocomplete="current-password" /></label>
      <p class="muted">
        The admin token is in the file that <code>penstock serve</code> named when it started, or in its <code>PENSTOCK_TOKEN</code>.
      </p>
      <${Problem} error=${action.error} />
      <button class="primary" disabled=${action.isBusy}>Sign in</button>
    <//>`;
}

function Page({ parts: [page = "", name, ...rest] }) {
  if (page === "jobs" && name) return html`<${JobPage} key=${name} name=${name} rest=${rest} />`;
  const View = new Map([
    ["", JobsPage],
    ["jobs", JobsPage],
    ["components", ComponentsPage],
    ["new", NewJobPage],
  ]).get(page);
  return View ? html`<${View} />` : html`<${Empty}>There is no such page.<//>`;
}

function App() {
  const [parts, signing, [isStarting, setStarting]] = [useRoute(), useAction(), useState(Boolean(token.get()))];
  const caller = signing.result;
  const signIn = (value) => {
    token.set(value);
    return signing.run(() => call("GET", "whoami"));
  };
  const signOut = () => [token.set(), signing.reset()];
  useEffect(() => {
    // A refused sign-in must keep its error.
    if (caller) addEventListener("unauthorized", signOut);
    return () => removeEventListener("unauthorized", signOut);
  }, [caller]);
  useEffect(() => {
    if (isStarting) signIn(token.get()).then(() => setStarting(false));
  }, []);
  useEffect(() => void (document.title = [parts[3], parts[1] ?? parts[0], "Penstock"].filter(Boolean).join(" · ")));
  const current = (isIt) => (isIt ? "page" : undefined);
  return html`
    <header class="top">
      <a class="brand" href="#/"><img src="console/icon.svg" alt="" width="22" height="22" />Penstock</a>
      ${
        caller &&
        html`
        <nav aria-label="Main">
          <a href="#/" aria-current=${current(parts[0] !== "components")}>Jobs</a>
          <a href="#/components" aria-current=${current(parts[0] === "components")}>Components</a>
        </nav>`
      }
      <span class="row end">
        ${caller?.scope === "read" && html`<${Badge}>read-only<//>`}
        <${Theme} />
        ${caller && html`<button class="quiet" onClick=${signOut}>Sign out ${caller.name}</button>`}
      </span>
    </header>
    <main>
      ${
        caller
          ? html`<${Caller.Provider} value=${caller}><${Page} parts=${parts} /><//>`
          : !isStarting && html`<${SignIn} action=${signing} onToken=${signIn} />`
      }
    </main>
    <${Palette} />`;
}

// The link that `serve --demo` shows.
if (location.hash.startsWith("#token=")) {
  token.set(location.hash.slice("#token=".length));
  history.replaceState(null, "", "#/");
}
addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
// A file that misses its target must not replace the console.
for (const type of ["dragover", "drop"])
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
render(html`<${App} />`, document.body);
