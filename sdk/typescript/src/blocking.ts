/** Node has no blocking sockets, so a worker thread asks while this one sleeps. */

import { MessageChannel, type MessagePort } from "node:worker_threads";
import { receiveMessageOnPort, Worker } from "node:worker_threads";

import type { Heard, Question } from "./connections.js";

export interface Link {
  port: MessagePort;
  /** The worker sets it to 1 once its answer is on the port. */
  answered: Int32Array;
}

let running: (Link & { worker: Worker }) | undefined;

function start() {
  const { port1, port2 } = new MessageChannel();
  const answered = new Int32Array(new SharedArrayBuffer(4));
  const worker = new Worker(new URL("./worker.js", import.meta.url), {
    workerData: { port: port2, answered } satisfies Link,
    transferList: [port2],
    // The program's own flags and preloads are not for this thread.
    execArgv: [],
    env: {},
  });
  worker.unref();
  return { port: port1, answered, worker };
}

export function exchangeSync(question: Question): Heard {
  const { port, answered, worker } = (running ??= start());
  Atomics.store(answered, 0, 0);
  port.postMessage(question);
  // The worker's wake-up call for the question before may come only now.
  while (Atomics.load(answered, 0) === 0) {
    if (Atomics.wait(answered, 0, 0, question.deadline - Date.now()) === "timed-out") {
      // Its answer may still come, and must not be taken for the next call's.
      void worker.terminate();
      running = undefined;
      return { late: true };
    }
  }
  return receiveMessageOnPort(port)?.message as Heard;
}
