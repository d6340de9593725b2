// Form fields made from a JSON Schema, and the arguments read back from them.

import { el, field } from "./dom.js";
import { jsonText, parseJson, typedJson } from "./json.js";

/** Gives the fields, and `read()`. A blank field is left out, or is null where it is required and may be null. */
export function argumentFields(schema) {
  const required = new Set(schema.required ?? []);
  const properties = Object.entries(schema.properties ?? {});
  if (!properties.length && schema.additionalProperties) return freeForm();
  const fields = properties.map(([name, each]) => argumentField(name, simplify(each, schema), required.has(name)));
  return { nodes: fields.map((each) => each.node), read: () => Object.fromEntries(fields.map((each) => each.read())) };
}

function freeForm() {
  const input = el("textarea.code", { value: "{}" });
  return { nodes: [field("Arguments", input, "JSON")], read: () => typedJson(input.value, "Arguments") };
}

/** Follows a reference into $defs, and turns "this or null" into this with `nullable`. */
function simplify(schema, root) {
  const resolve = (each) => ({ ...root.$defs?.[each.$ref?.split("/").pop()], ...each });
  const own = resolve(schema);
  const options = own.anyOf ?? own.oneOf ?? [own.type].flat().map((type) => ({ type }));
  const others = options.filter((each) => each.type !== "null");
  return { ...own, ...(others.length === 1 && resolve(others[0])), nullable: others.length < options.length };
}

function argumentField(name, schema, required) {
  const { input, kind, value } = control(name, schema);
  input.required = required && !schema.nullable;
  const given = schema.default !== undefined && schema.default !== null;
  const blank = required ? schema.nullable && "blank for null" : "optional";
  const hint = [kind, blank, given && `default ${JSON.stringify(schema.default)}`, schema.description];
  const node = field(name, input, hint.filter(Boolean).join(" · "));

  // Where blank means a default other than null, null needs a control of its own.
  const none = el("input", { type: "checkbox", onchange: () => (input.disabled = none.checked) });
  if (schema.nullable && given) node.append(el("label.row", none, `Send null for ${name}`));

  function read() {
    if (none.checked) return null;
    if (input.value !== "") return value(input.value);
    return required ? null : undefined;
  }
  return { node, read: () => [name, read()] };
}

function control(name, schema) {
  const { type } = schema;
  const choices = schema.enum ?? (type === "boolean" && [true, false]);
  if (choices) {
    const label = (choice) => (typeof choice === "string" ? choice : jsonText(choice));
    const options = choices.map((choice, index) => el("option", { value: index }, label(choice)));
    return { input: el("select", el("option"), options), value: (index) => choices[index] };
  }
  if (type === "integer" || type === "number") {
    const input = el("input", { type: "number", step: type === "integer" ? "1" : "any" });
    return { input, kind: type, value: (text) => (/^-?[1-9]\d*$/.test(text) ? parseJson(text) : Number(text)) };
  }
  if (type === "string") return { input: el("textarea", { rows: 1 }), kind: "text", value: (text) => text };
  const kind = typeof type === "string" ? `JSON ${type}` : "JSON";
  return { input: el("textarea.code"), kind, value: (text) => typedJson(text, name) };
}
