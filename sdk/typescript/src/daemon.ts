/** Requests and replies. */

import { homedir } from "node:os";

import { exchangeSync } from "./blocking.js";
import { exchange, type Heard, type Question } from "./connections.js";
import { PalisadeError, type Verdict } from "./verdict.js";

const LONGEST_SECONDS = 15;
const MESSAGE_BYTES = 8 << 20;

export interface Answered extends Verdict {
  session: string | null;
  launch: [string, ...string[]] | null;
}

interface Reply {
  answered?: Answered;
  rejected?: string;
  failed?: string;
}

/** When to give up on a question that is asked now, in the time of `Date.now`. */
export function deadline(): number {
  const given = process.env.PALISADE_TIMEOUT || String(LONGEST_SECONDS);
  const seconds = Number(given);
  if (!(seconds > 0 && seconds <= LONGEST_SECONDS)) {
    throw new PalisadeError(
      `PALISADE_TIMEOUT is \`${given}\`; give seconds, above 0 and at most 15`,
    );
  }
  return Date.now() + Math.floor(seconds * 1000);
}

export async function ask(request: object): Promise<Reply> {
  return reply(await exchange(question(request)));
}

export function askSync(request: object): Reply {
  return reply(exchangeSync(question(request)));
}

function question(request: object): Question {
  const line = JSON.stringify({ version: 1, request }) + "\n";
  if (Buffer.byteLength(line) > MESSAGE_BYTES) {
    throw new PalisadeError("Palisade refused the call: it is larger than the limit of 8 MiB");
  }
  const given = process.env.XDG_STATE_HOME;
  const base = given?.startsWith("/") ? given : `${homedir()}/.local/state`;
  return { state: `${base}/palisade`, line, deadline: deadline() };
}

function reply(heard: Heard): Reply {
  if ("late" in heard) {
    throw new PalisadeError(
      "Palisade's daemon did not answer in time. `palisade daemon stop` ends a frozen one.",
    );
  }
  if ("error" in heard) {
    throw new PalisadeError(
      `Palisade's daemon cannot be reached: ${heard.error}. ` +
        "The user can run `palisade daemon start`.",
    );
  }
  return JSON.parse(heard.line) as Reply;
}

export function answerIn({ answered, rejected, failed }: Reply): Answered {
  if (!answered) {
    const why = rejected ?? failed ?? "its answer does not fit the question";
    throw new PalisadeError(`Palisade could not decide the call: ${why}`);
  }
  return answered;
}
