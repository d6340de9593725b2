// The frame that every view but Chat has: a heading, a line that says what the view is for, and its content.

import { errorLine, showError } from "./actions.js";
import { button, el, fill } from "./dom.js";
import { keepScrollPosition } from "./scrolling.js";

/** Returns a scrolling page, which comes back to its place after a reload or Back. */
export function page(title, purpose, signal, ...content) {
  const header = el("header", el("h1", { tabIndex: -1 }, title), el("p.muted", purpose));
  const scroller = el(
    "div.scroller",
    { tabIndex: 0, role: "region", ariaLabel: title },
    el("div.page", header, content),
  );
  keepScrollPosition(scroller, signal);
  return scroller;
}

/** Returns an element that is filled with what `load` resolves to. After a failure it offers to try again. */
export function loaded(load) {
  const node = el("div.stack");
  loadInto(node, load);
  return node;
}

const latestLoads = new WeakMap();

/** Fills `node` with what `load` resolves to, unless a later load into the same node has begun meanwhile. */
export async function loadInto(node, load) {
  latestLoads.set(node, load);
  const content = await load().catch((error) => {
    const line = errorLine();
    showError(line, error);
    return [
      line,
      el(
        "div.row",
        button("Try again", () => loadInto(node, load)),
      ),
    ];
  });
  if (latestLoads.get(node) === load) fill(node, content);
}

/** Returns a search box that calls `search` with its text when the user pauses in typing. */
export function searchBox(label, value, search) {
  const input = el("input", { type: "search", ariaLabel: label, placeholder: label, value, maxLength: 1000 });
  let timer;
  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => input.isConnected && search(input.value.trim()), 150);
  };
  return input;
}
