// Says whether a capability is a tool, a skill or a sub-agent.

import { get } from "../api.js";
import { inMemory } from "../storage.js";

export const KINDS = { MCP_TOOL: "tool", SKILL: "skill", SUB_AGENT: "sub-agent" };

/** Resolves to the kind of the capability with this id. What the marketplace does not list is a private tool. */
export async function kindOf(id) {
  const key = `kind ${id}`;
  if (!inMemory.has(key)) inMemory.set(key, get("capabilities", { id }));
  try {
    const [capability] = await inMemory.get(key);
    return KINDS[capability?.type ?? "MCP_TOOL"];
  } catch {
    inMemory.delete(key);
    return "call";
  }
}
