// Runs what a button or a form does, once at a time, and shows its failure beside it.

import { server, UNREACHABLE } from "../api.js";
import { hold, isHeld, pause } from "./click-guard.js";
import { button, el, fill } from "./dom.js";

/** Returns a line for error messages, which is hidden while it is empty. */
export const errorLine = () => el("p.error.text", { role: "alert" });

/** Writes an error into a line. One about the connection goes by itself when the connection is back. */
export function showError(line, error) {
  fill(line, error.message);
  if (error.message !== UNREACHABLE) return;
  server.addEventListener("online", () => line.textContent === UNREACHABLE && fill(line), { once: true });
}

/** Returns a button that runs `work`, and writes its failure into `line`. */
export function actionButton(content, line, work, style) {
  const node = button(content, () => perform(node, line, work), style);
  return node;
}

/** Returns an empty form that runs `work` when it is submitted. Its error goes when the user changes the form. */
export function actionForm(submitButton, line, work) {
  const onsubmit = (event) => {
    event.preventDefault();
    perform(submitButton, line, work);
  };
  return el("form.stack", { onsubmit, oninput: () => fill(line), noValidate: true });
}

async function perform(control, line, work) {
  if (isHeld(control)) return;
  const release = hold(control);
  fill(line);
  try {
    await work();
    pause(control);
  } catch (error) {
    showError(line, error);
  } finally {
    release();
  }
}
