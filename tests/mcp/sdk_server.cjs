// What sdk_server.py offers, made with the official TypeScript SDK.
const { randomUUID } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
const { z } = require("zod");

const cancelled = new Set();
const text = (text) => ({ type: "text", text });
const progress = (extra, progress) =>
  extra.sendNotification({
    method: "notifications/progress",
    params: { progressToken: extra._meta.progressToken, progress },
  });

function serve(transport) {
  const mcp = new McpServer({ name: "sample", version: "1" }, { capabilities: { logging: {} } });
  const tool = (name, inputSchema, run) =>
    mcp.registerTool(name, { inputSchema }, async (...all) => ({ content: [text(await run(...all))] }));

  tool("echo", { text: z.string() }, (it) => it.text);
  tool("read_file", { path: z.string() }, (it) => readFileSync(it.path, "utf8"));
  tool("count", {}, async (_, extra) => {
    await extra.sendNotification({ method: "notifications/message", params: { level: "info", data: "counting" } });
    for (const step of [1, 2, 3]) await progress(extra, step);
    return "counted";
  });
  tool("interview", {}, async (_, extra) => {
    const related = { relatedRequestId: extra.requestId };
    const requestedSchema = { type: "object", properties: { name: { type: "string" } } };
    const person = await mcp.server.elicitInput({ message: "Who is there?", requestedSchema }, related);
    const messages = [{ role: "user", content: text("Hello?") }];
    const sample = await mcp.server.createMessage({ messages, maxTokens: 5 }, related);
    const { roots } = await mcp.server.listRoots(undefined, related);
    return `${person.content.name}, ${sample.content.text}, ${roots[0].name}`;
  });
  tool("hang", { ticket: z.string() }, ({ ticket }, extra) => {
    extra.signal.onabort = () => cancelled.add(ticket);
    return new Promise(() => progress(extra, 0));
  });
  tool("await_cancellation", { ticket: z.string() }, async ({ ticket }) => {
    while (!cancelled.has(ticket)) await sleep(10);
    return "cancelled";
  });
  mcp.registerResource("greeting", "note://greeting", {}, (uri) => ({ contents: [{ uri: uri.href, text: "hello" }] }));
  mcp.registerPrompt("review", {}, () => ({ messages: [{ role: "user", content: text("Review this.") }] }));
  return mcp.connect(transport);
}

if (process.argv[2] === "http") {
  const sessions = new Map();
  const http = require("node:http").createServer(async (request, response) => {
    let transport = sessions.get(request.headers["mcp-session-id"]);
    if (!transport) {
      transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, transport),
      });
      await serve(transport);
    }
    await transport.handleRequest(request, response);
  });
  http.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${http.address().port}/mcp`));
} else {
  serve(new StdioServerTransport());
}
