// Modal dialogs. The browser keeps the focus inside one, closes it on Escape, and then gives the focus back.

import { actionForm, errorLine } from "./actions.js";
import { guarded } from "./click-guard.js";
import { button, el, fill, iconButton } from "./dom.js";

/** Opens a dialog, and returns it. It goes with the view, so it cannot outlast a sign-out. */
export function openDialog(title, ...content) {
  const header = el(
    "header",
    el("h2", title),
    iconButton("close", "Close", () => dialog.close()),
  );
  const dialog = el(
    "dialog.card",
    { ariaLabel: title, onclose: () => dialog.remove() },
    el("div.stack", header, content),
  );
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return dialog;
}

/** Opens a dialog whose button runs `work`. It closes when that succeeds, and otherwise shows the error. */
export function openFormDialog({ title, content, submit, style = "primary", work }) {
  const error = errorLine();
  const submitButton = guarded(el(`button.${style}`, submit));
  const form = actionForm(submitButton, error, () => work().then(() => dialog.close()));
  fill(
    form,
    content,
    error,
    el(
      "div.row.end",
      button("Cancel", () => dialog.close()),
      submitButton,
    ),
  );
  const dialog = openDialog(title, form);
}
