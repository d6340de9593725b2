// Building blocks of the page. Strings become text nodes; nothing in the console parses markup.

/** An element, as in el("p.muted", {id: "note"}, "text", child). Children that are null or false are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat().filter(Boolean));
  return node;
}

export const button = (text, onclick, kind = "plain") => el(`button.${kind}`, { type: "button", onclick }, text);
export const badge = (text, kind = "plain") => el(`span.badge.${kind}`, text);
export const errorLine = () => el("p.error", { role: "alert" });
export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

let fields = 0;

export function field(label, control, hint) {
  control.id = `field-${++fields}`;
  const help = hint && el("small.muted", { id: `${control.id}-hint` }, hint);
  if (help) control.setAttribute("aria-describedby", help.id);
  return el("div.field", el("label", { htmlFor: control.id }, label), control, help);
}

/** An event handler that runs `work` once at a time and writes its failure into `line`. */
export function attempt(line, work) {
  let busy = false;
  return async (event) => {
    event?.preventDefault();
    if (busy) return;
    busy = true;
    line.textContent = "";
    try {
      await work();
    } catch (error) {
      line.textContent = error.message;
    } finally {
      busy = false;
    }
  };
}
