// The HTTP API, found relative to this file so that the console works wherever the app is mounted.

import { parseJson } from "./json.js";

const ROOT = new URL("../api/", import.meta.url);
const TOKEN_KEY = `regnexe token ${ROOT.pathname}`;

/** Tells of "online", "offline" and "refused" (the token), and "changed" when the approvals may have. */
export const server = new EventTarget();
export const announce = (type) => server.dispatchEvent(new Event(type));

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value.trim()),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

export const sessionPath = (id) => `sessions/${encodeURIComponent(id)}`;

async function send(method, path, body, signal) {
  const headers = new Headers({ Authorization: `Bearer ${token.get()}` });
  if (body) headers.set("Content-Type", "application/json");
  let response;
  try {
    response = await fetch(new URL(path, ROOT), { method, headers, body: body && JSON.stringify(body), signal });
  } catch (error) {
    if (signal?.aborted) throw error;
    announce("offline");
    throw new Error("The server cannot be reached. Try again when it is back.");
  }
  announce("online");
  if (response.ok) return response;
  if (response.status === 401) announce("refused");
  const fault = await response.json().catch(() => null);
  const message = fault?.error?.message ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = async (path) => parseJson(await (await send("GET", path)).text());
export const post = async (path, body = {}) => (await send("POST", path, body)).json();
export const remove = (path) => send("DELETE", path);

/** The session's events past a position, until the server ends the stream. EventSource cannot send a token. */
export async function* events(sessionId, after, signal) {
  const response = await send("GET", `${sessionPath(sessionId)}/events?after=${after}`, undefined, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield parseJson(line.slice(5));
  }
}

/** Runs `work` until `signal` aborts, pausing between turns. Gives a function that cuts the pause short. */
export function repeat(work, pause, signal) {
  let wake;
  (async () => {
    while (!signal.aborted) {
      const woken = new Promise((resolve) => (wake = resolve));
      await work();
      setTimeout(wake, pause);
      await woken;
    }
  })();
  return () => wake();
}
