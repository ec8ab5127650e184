import { spawn } from "node:child_process";
import { once } from "node:events";
import { realpathSync } from "node:fs";
import { text } from "node:stream/consumers";

import { refuseUnknown } from "./arguments.js";
import { passed, submission } from "./calls.js";
import { answerIn, ask } from "./daemon.js";
import { PalisadeError } from "./verdict.js";

export interface RunOptions {
  cwd?: string | undefined;
  env?: Readonly<Record<string, string | undefined>> | undefined;
  input?: string | Uint8Array | undefined;
  /** Sends the command SIGTERM, and rejects. */
  signal?: AbortSignal | undefined;
}

export interface Completed {
  /** `null` if a signal ended it. */
  status: number | null;
  signal: string | null;
  stdout: string;
  stderr: string;
}

/** Decides, confines, runs and records a command. Rejects with `Refused` in place of running. */
export async function run(words: readonly string[], options: RunOptions = {}): Promise<Completed> {
  const { cwd: folder = ".", env, input, signal, ...unknown } = options;
  refuseUnknown("run", unknown);
  if (typeof words === "string" || words.length === 0) {
    throw new TypeError('a command is a list of words, such as ["sh", "-c", line]');
  }
  signal?.throwIfAborted();
  const action = { type: "shell", command: "" } as const;
  // Of a missing folder, `spawn` would say that the shim is missing.
  const cwd = realpathSync.native(folder);
  const request = submission({ action, tool: "run", cwd }, { words });
  const { launch } = passed(answerIn(await ask(request)));
  if (!launch) {
    throw new PalisadeError("Palisade's daemon did not say how to confine the command");
  }
  const [shim, ...rest] = launch;
  const child = spawn(shim, rest, { cwd, env, signal });
  // A command need not read its input.
  child.stdin.on("error", () => undefined).end(input);
  const [stdout, stderr] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, "close"),
  ]);
  return { status: child.exitCode, signal: child.signalCode, stdout, stderr };
}
