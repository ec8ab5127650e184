/** The daemon's socket: one JSON line out, and one back. */

import { closeSync, openSync, readFileSync, statSync } from "node:fs";
import { createConnection, type Socket } from "node:net";
import { basename, dirname } from "node:path";

export interface Question {
  /** The daemon's state folder. */
  state: string;
  line: string;
  /** In the time of `Date.now`. */
  deadline: number;
}

/** Plain data, so that it can pass between threads. */
export type Heard = { line: string } | { error: string } | { late: true };

/** The daemon decides no more calls than this at once. */
const MOST_AT_ONCE = 32;

/** By state folder. A question has a connection to itself. */
const idle = new Map<string, Socket[]>();
const waiting: (() => void)[] = [];
let underway = 0;

export async function exchange(question: Question): Promise<Heard> {
  if (underway < MOST_AT_ONCE) {
    underway += 1;
  } else {
    await new Promise<void>((resolve) => waiting.push(resolve));
  }
  try {
    return await exchangeNow(question);
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    return { error: code === "ENOENT" ? `none is running for ${question.state}` : message };
  } finally {
    const next = waiting.shift();
    underway -= next ? 0 : 1;
    next?.();
  }
}

async function exchangeNow(question: Question): Promise<Heard> {
  const kept = idle.get(question.state) ?? [];
  idle.set(question.state, kept);
  while (Date.now() < question.deadline) {
    const used = kept.pop();
    if (used?.writable === false) {
      continue;
    }
    const socket = used ?? connect(question.state);
    const { heard, isUnsent } = await converse(socket, question);
    // The daemon hangs up after a request that it cannot read.
    if ("line" in heard && !heard.line.startsWith('{"failed"')) {
      kept.push(socket);
      return heard;
    }
    // An answer may still come, and must not be taken for the next call's.
    socket.destroy();
    // A daemon acts only on a whole line, so one that failed to go out can go again.
    if (!used || !isUnsent) {
      return heard;
    }
  }
  return { late: true };
}

function converse(socket: Socket, { line, deadline }: Question) {
  return new Promise<{ heard: Heard; isUnsent: boolean }>((resolve) => {
    let text = "";
    const settle = (heard: Heard, isUnsent = false) => {
      clearTimeout(timer);
      socket.off("data", onData).off("close", onClose);
      resolve({ heard, isUnsent });
    };
    const onData = (more: string) => {
      text += more;
      if (more.endsWith("\n")) {
        settle({ line: text });
      }
    };
    const onClose = () => {
      settle({ error: socket.errored?.message ?? "it went away before it answered" });
    };
    // Only this keeps the process alive: an idle connection must not.
    const timer = setTimeout(settle, deadline - Date.now(), { late: true });
    socket.on("data", onData).on("close", onClose);
    socket.write(line, (error?: NodeJS.ErrnoException | null) => {
      if (error?.code === "EPIPE") {
        settle({ error: error.message }, true);
      }
    });
  });
}

function connect(state: string): Socket {
  const lock = JSON.parse(readFileSync(`${state}/daemon.lock`, "utf8")) as { socket: string };
  // Through its folder's descriptor, because a socket's address holds only 108 bytes.
  const folder = openSync(dirname(lock.socket), "r");
  try {
    const path = `/proc/self/fd/${String(folder)}/${basename(lock.socket)}`;
    // Node cannot ask the kernel who listens.
    if (statSync(lock.socket).uid !== process.geteuid?.()) {
      throw new Error("its socket belongs to another user");
    }
    // Node makes the system call before it returns. An error is reported when the socket closes.
    return createConnection(path).setEncoding("utf8").unref().on("error", () => undefined);
  } finally {
    closeSync(folder);
  }
}
