// Shows the arguments and the results of calls. Each value has a bounded height, and hides no character.

import { escapeCharacter, HIDDEN_CHARACTER, isObject, structureIn } from "../json.js";
import { el } from "./dom.js";
import { facts } from "./format.js";

/** A text with more characters or lines than these may need to scroll, so the keyboard must be able to reach it. */
const [SHORT_CHARACTERS, SHORT_LINES] = [100, 5];
const LINE_CHARACTERS = 300;

/** Returns a part of a call under its small heading, such as "Arguments". */
export const titled = (title, ...content) => el("div.titled", el("p.label", title), content);

/** Returns an object as a list of names and values, and any other JSON value as a block. */
export function valueView(value) {
  const entries = isObject(value) ? Object.entries(value) : [];
  if (!entries.length) return block("pre", JSON.stringify(value, null, 2));
  // Each value is bounded by itself, so that a long note cannot push an amount out of sight.
  return el(
    "dl.values",
    entries.map(([name, each]) => [el("dt", revealed(name)), el("dd", memberView(each))]),
  );
}

export function argumentsView(values) {
  return Object.keys(values).length ? valueView(values) : el("p.muted", "No arguments");
}

/** Returns a tool's result, which is formatted if it is JSON. */
export function resultView(text) {
  const structure = structureIn(text);
  if (structure) return valueView(structure);
  return text ? textBlock(text) : el("p.muted", "An empty result");
}

/** Returns a text in a fixed-width font, on a background of its own. */
export const textBlock = (text) => block("pre", text.replaceAll("\r\n", "\n"));

/** Returns a text in the ordinary font. */
export const boundedText = (text) => block("div.text", text);

/** Returns arguments on one line, which is cut off where the room ends. */
export function argumentsLine(values) {
  const parts = Object.entries(values).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  return el("span.title", revealed(facts(...parts).slice(0, LINE_CHARACTERS)));
}

function memberView(value) {
  if (typeof value === "string" && value.trim()) return boundedText(value);
  const oneLine = JSON.stringify(value);
  return block("div.text.json", oneLine.length < 40 ? oneLine : JSON.stringify(value, null, 2));
}

function block(selector, text) {
  const isLong = text.length > SHORT_CHARACTERS || text.split("\n").length > SHORT_LINES;
  return el(`${selector}.bounded`, isLong ? { tabIndex: 0 } : {}, revealed(text));
}

/** Returns the parts of a text, with each hidden character as a marked escape. */
function revealed(text) {
  return text.split(HIDDEN_CHARACTER).map((part, index) => (index % 2 ? el("mark", escapeCharacter(part)) : part));
}
