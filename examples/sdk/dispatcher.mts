// For any framework: gate the one place where tools are called.
//
// echo '{"name": "read_file", "arguments": {"path": ".env"}}' | node dispatcher.mjs

import { appendFile, readFile } from "node:fs/promises";
import { userInfo } from "node:os";
import { createInterface } from "node:readline";

import { guard, PalisadeError, run, task } from "palisade";

const tools = {
  read_file: guard("read_file", ({ path }: { path: string }) => readFile(path, "utf8")),
  refund: guard("refund", async ({ order, cents }: { order: string; cents: number }) => {
    await appendFile("refunds.txt", `${order} ${cents}\n`);
    return `Refunded ${order}.`;
  }),
  async shell({ command }: { command: string }) {
    const { stdout, stderr } = await run(["sh", "-c", command]);
    return stdout + stderr;
  },
};

/** Returns what the model is to read. */
async function dispatch(use: { name: keyof typeof tools; arguments: never }): Promise<string> {
  try {
    return await tools[use.name](use.arguments);
  } catch (error) {
    if (error instanceof PalisadeError) {
      return error.message;
    }
    throw error;
  }
}

await task({ agent: "support", human: userInfo().username }, async () => {
  for await (const line of createInterface(process.stdin)) {
    console.log(JSON.stringify(await dispatch(JSON.parse(line))));
  }
});
