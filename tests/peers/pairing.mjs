// Drives tests/servers/interactive.py with the official TypeScript client, and prints what happened as JSON.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { era, stdio, url, headers, servers } = JSON.parse(process.argv[2]);
const client = new Client(
  { name: "typescript", version: "1" },
  {
    capabilities: { elicitation: { form: {} }, sampling: {} },
    versionNegotiation: { mode: era === "legacy" ? "legacy" : "auto" },
  },
);
let asked;
client.setRequestHandler("elicitation/create", async ({ params }) => {
  asked = params.message;
  return { action: "accept", content: { name: "Ada" } };
});
client.setRequestHandler("sampling/createMessage", async () => ({
  role: "assistant",
  model: "test",
  content: { type: "text", text: "Paris" },
}));
await client.connect(
  stdio
    ? new StdioClientTransport({ command: stdio[0], args: stdio.slice(1), env: process.env })
    : new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }),
);

const report = { version: client.getNegotiatedProtocolVersion() };
for (const server of servers) {
  const call = async (tool, args = {}, options = {}) =>
    (await client.callTool({ name: `${server}__${tool}`, arguments: args }, options)).content[0].text;
  const progress = [];
  const mark = crypto.randomUUID();
  const abort = new AbortController();
  const greeted = await call("greet");
  const consulted = await call("consult");
  const counted = await call("count", {}, { onprogress: (step) => progress.push(step.progress) });
  await call("wait", { mark }, { signal: abort.signal, onprogress: () => abort.abort() }).catch(() => {});
  report[server] = { asked, greeted, consulted, counted, progress, cancelled: await call("was_cancelled", { mark }) };
}
console.log(JSON.stringify(report));
await client.close();
