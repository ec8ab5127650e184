import { randomUUID } from "node:crypto";

import { parameters, refuseUnknown } from "./arguments.js";
import { type Action, HOST, passed, submission } from "./calls.js";
import { answerIn, ask, askSync } from "./daemon.js";

export interface GuardOptions<A extends unknown[]> {
  /** Takes the function's arguments, and says what it does with them. */
  action?: ((...args: A) => Action) | undefined;
}

/**
 * Makes a function reject with a `PalisadeError` in place of running, unless it is allowed.
 * Policy sees `Tool::"sdk/NAME"` and the paths and addresses in its arguments, or else `action`.
 */
export function guard<A extends unknown[], R, This = unknown>(
  name: string,
  work: (this: This, ...args: A) => R,
  options: GuardOptions<NoInfer<A>> = {},
): (this: This, ...args: A) => Promise<Awaited<R>> {
  const request = requests(name, work, options);
  return async function (...args): Promise<Awaited<R>> {
    const id = randomUUID();
    const { session } = passed(answerIn(await ask(request(args, id))));
    let exit = 1;
    try {
      const result = await work.apply(this, args);
      exit = 0;
      return result;
    } finally {
      // The tool has run, and an error here would invite running it again.
      await ask({ finished: { host: HOST, session, id, exit } }).catch(() => undefined);
    }
  };
}

/** `guard` for a function that must stay synchronous. It blocks this thread while it asks. */
export function guardSync<A extends unknown[], R, This = unknown>(
  name: string,
  work: (this: This, ...args: A) => R,
  options: GuardOptions<NoInfer<A>> = {},
): (this: This, ...args: A) => R {
  const request = requests(name, work, options);
  return function (...args) {
    const id = randomUUID();
    const { session } = passed(answerIn(askSync(request(args, id))));
    let exit = 1;
    try {
      const result = work.apply(this, args);
      exit = 0;
      return result;
    } finally {
      try {
        askSync({ finished: { host: HOST, session, id, exit } });
      } catch {
        // As in `guard`.
      }
    }
  };
}

function requests<A extends unknown[]>(
  name: string,
  work: (...args: A) => unknown,
  { action = () => ({ type: "tool", server: HOST, name }), ...unknown }: GuardOptions<A>,
) {
  if (typeof name !== "string" || typeof work !== "function") {
    throw new TypeError("a guard takes a name for policy to go by, and then the function");
  }
  refuseUnknown("a guard", unknown);
  const nameAt = parameters(work);
  return (args: A, id: string) => {
    const named = args.map((it, index) => ({ [nameAt(index)]: it }));
    return submission({ action: action(...args), tool: name, arguments: named }, { id });
  };
}
