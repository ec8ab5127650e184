// The tour of sdk_client.py, made with the official TypeScript SDK.
const { randomUUID } = require("node:crypto");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const types = require("@modelcontextprotocol/sdk/types.js");

async function tour(target, path) {
  const seen = { logs: [], progress: [] };
  const capabilities = { elicitation: {}, sampling: {}, roots: {} };
  const client = new Client({ name: "tour", version: "1" }, { capabilities });
  const sampled = { role: "assistant", model: "none", content: { type: "text", text: "sampled" } };
  client.setRequestHandler(types.ElicitRequestSchema, () => ({ action: "accept", content: { name: "Ada" } }));
  client.setRequestHandler(types.CreateMessageRequestSchema, () => sampled);
  client.setRequestHandler(types.ListRootsRequestSchema, () => ({ roots: [{ uri: "file:///w", name: "work" }] }));
  client.setNotificationHandler(types.LoggingMessageNotificationSchema, (it) => seen.logs.push(it.params.data));
  const text = async (name, args, options) =>
    (await client.callTool({ name, arguments: args }, undefined, options)).content[0].text;

  const transport = Array.isArray(target)
    ? new StdioClientTransport({ command: target[0], args: target.slice(1), env: process.env })
    : new StreamableHTTPClientTransport(new URL(target));
  const setVersion = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (it) => ((seen.version = it), setVersion?.(it));
  // Not through `onprogress`, which misses what is read together with the result.
  transport.onmessage = (it) => it.params?.progress && seen.progress.push(it.params.progress);
  await client.connect(transport);

  seen.tools = (await client.listTools()).tools.map((it) => it.name).sort();
  seen.echo = await text("echo", { text: "naïve\n\u2028🌲" });
  seen.count = await text("count", {}, { onprogress() {} });
  seen.interview = await text("interview", {});
  const ticket = { ticket: randomUUID() };
  const hanging = new AbortController();
  await text("hang", ticket, { signal: hanging.signal, onprogress: () => hanging.abort() }).catch(() => {});
  seen.hang = await text("await_cancellation", ticket);
  seen.resource = (await client.readResource({ uri: "note://greeting" })).contents[0].text;
  seen.prompt = (await client.getPrompt({ name: "review" })).messages[0].content.text;
  seen.file = await text("read_file", { path }).catch((it) => ({ code: it.code, rules: it.data?.rules }));
  seen.after = await text("echo", { text: "still here" });
  await transport.terminateSession?.();
  await client.close();
  return seen;
}

(async () => {
  const [file, ...targets] = process.argv.slice(2);
  for (const target of targets) console.log(JSON.stringify(await tour(JSON.parse(target), file)));
})();
