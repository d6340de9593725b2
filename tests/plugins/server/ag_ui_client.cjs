// Drives AG-UI's own client. Each line of input is one run, and each line of output is what the client made of it.
const readline = require("node:readline");
const { HttpAgent } = require("@ag-ui/client");

const agents = new Map();

async function run({ page, url, token, threadId, messages, parameters }) {
  const headers = { Authorization: `Bearer ${token}` };
  if (!agents.has(page)) agents.set(page, new HttpAgent({ url, threadId, headers }));
  const agent = agents.get(page);
  const report = { events: [], warnings: [], failure: null };
  console.warn = console.error = (...parts) => report.warnings.push(parts.join(" "));
  agent.addMessages(messages.map((message) => ({ id: crypto.randomUUID(), ...message })));
  try {
    await agent.runAgent(parameters, { onEvent: ({ event }) => void report.events.push(event) });
  } catch (error) {
    report.failure = String(error);
  }
  return { ...report, messages: agent.messages, interrupts: agent.pendingInterrupts };
}

readline.createInterface({ input: process.stdin }).on("line", async (line) => {
  process.stdout.write(`${JSON.stringify(await run(JSON.parse(line)))}\n`);
});
