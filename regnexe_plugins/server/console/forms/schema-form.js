// A form that is made from a JSON Schema, for a capability's arguments or for the answer to a question.

import { fieldFor, focusFirstControl } from "./fields.js";

/** The server reports faulty arguments as "Invalid arguments: items.0.price: ...; city: .... The parameters are: ...". */
const SERVER_FAULTS = /^Invalid arguments: (.*)\. The parameters are: /s;

export class SchemaForm {
  #field;

  /** `name` labels the field if the schema describes a single value. `place`, from `stored`, keeps the draft. */
  constructor(name, schema, place) {
    // A draft holds choices by their position, so it means nothing once the schema has changed.
    const fingerprint = JSON.stringify(schema);
    const saved = place.get({});
    const draft = saved.fingerprint === fingerprint ? saved.draft : undefined;
    this.#field = fieldFor({ name, schema, root: schema, isRequired: true, draft });
    this.node = this.#field.node;
    this.node.addEventListener("input", () => place.set({ fingerprint, draft: this.#field.draft() }));
  }

  /** Returns `{value, files}`. If any field has a mistake, it moves the focus to the first one and throws. */
  read() {
    const files = [];
    const value = this.#field.read(files);
    const fault = this.node.querySelector(".fault:not(:empty)");
    if (!fault) return { value, files };
    focusFirstControl(fault.parentElement);
    throw new Error("Nothing was sent. Correct what is marked above.");
  }

  /** Shows the server's objections to the arguments at their fields. Any other message is ignored. */
  showServerFaults(message) {
    for (const fault of SERVER_FAULTS.exec(message)?.[1].split("; ") ?? []) {
      const [, path = "", text = fault] = /^(\S+): (.*)$/s.exec(fault) ?? [];
      path
        .split(".")
        .reduce((field, key) => field.child(key) ?? field, this.#field)
        .showFault(text);
    }
  }
}
