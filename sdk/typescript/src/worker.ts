/** The other end of `blocking.ts`. */

import { workerData } from "node:worker_threads";

import type { Link } from "./blocking.js";
import { exchange, type Question } from "./connections.js";

const { port, answered } = workerData as Link;

port.on("message", (question: Question) => {
  void exchange(question).then((heard) => {
    port.postMessage(heard);
    Atomics.store(answered, 0, 1);
    Atomics.notify(answered, 0);
  });
});
