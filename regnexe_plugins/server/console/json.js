// JSON as a person must see it before approving it: every digit, and every character.

import { el } from "./dom.js";

const UNSEEN = /((?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/gu;

const escapeUnit = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
const escape = (character) => character.split("").map(escapeUnit).join("");

/** Keeps integers past 2^53, such as ids, from being rounded, in browsers that have JSON.rawJSON. */
export function parseJson(text) {
  const rounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, read) => (rounded(value) && JSON.rawJSON ? JSON.rawJSON(read.source) : value));
}

export function typedJson(text, name) {
  try {
    return parseJson(text);
  } catch (error) {
    throw new Error(`${name}: this is not JSON. ${error.message}`);
  }
}

export const jsonText = (value) => JSON.stringify(value, null, 2).replace(UNSEEN, escape);

export function jsonBlock(value) {
  const parts = JSON.stringify(value, null, 2).split(UNSEEN);
  return el("pre", parts.map((part, index) => (index % 2 ? el("mark", escape(part)) : part)));
}
