// Signing in, and which view the address asks for.

import { get, server, token } from "./api.js";
import { chatView } from "./chat.js";
import { attempt, el, errorLine, field, fill } from "./dom.js";
import { inboxView, watchApprovals } from "./inbox.js";
import { marketplaceView } from "./marketplace.js";

const VIEWS = new Map([["chat", chatView], ["marketplace", marketplaceView], ["approvals", inboxView]]);
const one = (selector) => document.querySelector(selector);

let signedIn = null;
let shown = null;

function display(view, ...rest) {
  shown?.abort();
  shown = new AbortController();
  fill(one("main"), view(shown.signal, ...rest));
  one("nav").hidden = one("#account").hidden = !signedIn;
  (one("main [autofocus]") ?? one("main h1")).focus();
}

function showView() {
  const [asked, id] = location.hash.slice(1).split("/");
  const name = VIEWS.has(asked) ? asked : "chat";
  for (const link of one("nav").children) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  display(VIEWS.get(name), id ? decodeURIComponent(id) : undefined);
}

async function signIn() {
  fill(one("#user"), (await get("me")).user_id);
  signedIn?.abort();
  signedIn = new AbortController();
  watchApprovals(signedIn.signal, ({ length }) => fill(one("#count"), length > 0 && String(length)));
  showView();
}

function signInView(_, reason) {
  const error = fill(errorLine(), reason);
  const input = el("input", { type: "password", required: true, autofocus: true, autocomplete: "off" });
  const onsubmit = attempt(error, () => {
    token.set(input.value);
    return signIn();
  });
  const hint = "The one that regnexe serve printed, or that you were given. It is kept for this tab only.";
  const parts = [el("h1", "Sign in"), field("Token", input, hint), error, el("button.primary", "Sign in")];
  return el("form.card.stack.sign-in", { onsubmit }, parts);
}

function signOut(reason) {
  signedIn?.abort();
  signedIn = null;
  token.forget();
  display(signInView, reason);
}

function route() {
  if (location.hash.startsWith("#token=")) {
    token.set(decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", location.pathname + location.search);
  } else if (signedIn) return showView();
  if (token.get()) signIn().catch((error) => display(signInView, error.message));
  else display(signInView);
}

server.addEventListener("refused", () => signedIn && signOut("The server no longer accepts this token."));
server.addEventListener("offline", () => fill(one("#offline"), "The server cannot be reached. Reconnecting…"));
server.addEventListener("online", () => fill(one("#offline")));
one("#sign-out").onclick = () => signOut();
addEventListener("hashchange", route);
route();
