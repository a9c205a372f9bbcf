// The public API, and hooks that keep its answers fresh.

import { useEffect, useRef, useState } from "./libraries/all.js";

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (value) => (value ? sessionStorage.setItem("token", value) : sessionStorage.removeItem("token")),
};

/** A tag for paths, whose values stay within their own part. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export function query(values) {
  return `?${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
}

async function request(method, url, body, signal) {
  const isJson = body?.constructor === Object;
  const headers = { Authorization: `Bearer ${token.get()}`, ...(isJson && { "Content-Type": "application/json" }) };
  const sent = fetch(`v1/${url}`, { method, headers, signal, body: isJson ? JSON.stringify(body) : body });
  const answer = await sent.catch(() => Promise.reject(new Error("The server cannot be reached.")));
  if (answer.status === 401) dispatchEvent(new Event("unauthorized"));
  if (answer.ok) return answer;
  const problem = await answer.json().catch(() => ({ detail: `The server answered ${answer.status}.` }));
  throw Object.assign(new Error(problem.detail), { status: answer.status });
}

/** A whole number that JavaScript would round keeps its digits. */
export function parse(text) {
  const isRounded = (value, source) => Math.abs(value) > Number.MAX_SAFE_INTEGER && /^-?\d+$/.test(source);
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && isRounded(value, context?.source) ? JSON.rawJSON(context.source) : value,
  );
}

export async function call(method, url, body) {
  const text = await (await request(method, url, body)).text();
  return text ? parse(text) : null;
}

/** Calls `step` again and again while the page is visible. It returns the function that stops it. */
function repeat(step, every) {
  const stop = new AbortController();
  (async () => {
    for (let isFirst = true; !stop.signal.aborted && (isFirst || every); isFirst = false) {
      if (isFirst || !document.hidden) await step(stop.signal);
      await new Promise((resolve) => setTimeout(resolve, every));
    }
  })();
  return () => stop.abort();
}

/** The last `data` stays beside an `error`, unless the thing itself has gone. */
export function useGet(url, every = 0) {
  const [[held, round], set] = useState([{}, 0]);
  const step = async (signal) => {
    const outcome = await call("GET", url).then(
      (data) => ({ data, error: undefined }),
      (error) => (error.status === 404 ? { error, data: undefined } : { error }),
    );
    if (!signal.aborted) set(([old, round]) => [{ ...(old.url === url && old), ...outcome, url }, round]);
  };
  useEffect(() => (url ? repeat(step, every) : undefined), [url, every, round]);
  return { ...(held.url === url && held), refresh: () => set(([held, round]) => [held, round + 1]) };
}

/** It keeps as many as the server does, with their nodes by name. */
export function useSamples(job) {
  const [samples, set] = useState([]);
  useEffect(() => {
    let all = [];
    return repeat(async () => {
      const more = await call("GET", path`jobs/${job}/samples?after=${all.at(-1)?.time ?? 0}`).catch(() => []);
      for (const sample of more) sample.nodes = new Map(sample.nodes.map((node) => [node.name, node]));
      if (more.length) set((all = [...all, ...more].slice(-Math.min(900, Math.ceil(18_000 / more[0].nodes.size)))));
    }, 1000);
  }, [job]);
  return samples;
}

/** The text of the latest server-sent events, newest first. `EventSource` cannot send a token. */
export function useEvents(url, most) {
  const [[events, error], set] = useState([[]]);
  const listen = async (signal) => {
    const reader = (await request("GET", url, undefined, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
    set(([events]) => [events]);
    for (let rest = "", part; !(part = await reader.read()).done && !document.hidden;) {
      const lines = (rest + part.value).split("\n");
      rest = lines.pop();
      const texts = lines.filter((line) => line.startsWith("data:")).map((line) => line.slice(5).trim());
      set(([events]) => [[...texts.reverse(), ...events].slice(0, most)]);
      await new Promise((resolve) => setTimeout(resolve, 300));
    }
    await reader.cancel();
  };
  const step = (signal) => listen(signal).catch((error) => signal.aborted || set(([events]) => [events, error]));
  useEffect(() => (url ? repeat(step, 2000) : undefined), [url]);
  return { events, error };
}

/** `run` does something, and keeps what it returned or why it failed. Only the latest run counts. */
export function useAction() {
  const [[state, set], latest] = [useState({}), useRef(0)];
  const run = async (act) => {
    const own = ++latest.current;
    set({ isBusy: true });
    const outcome = await act().then(
      (result) => ({ result }),
      (error) => ({ error }),
    );
    if (own === latest.current) set(outcome);
  };
  const reset = () => {
    latest.current++;
    set({});
  };
  return { ...state, run, reset };
}
